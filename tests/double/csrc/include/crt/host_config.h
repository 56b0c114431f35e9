// See host_defines.h. The original only checks which compiler this is.
#pragma once
