#pragma once

#include <torch/version.h>

#define DTR_TORCH_AT_LEAST(major, minor) \
  (TORCH_VERSION_MAJOR * 1000 + TORCH_VERSION_MINOR >= (major) * 1000 + (minor))
