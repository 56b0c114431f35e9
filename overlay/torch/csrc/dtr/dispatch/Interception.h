#pragma once

#include <functional>
#include <string>

namespace torch::dtr {

class Runtime;

// Makes Runtime::intercept, for the key that torch/dtr/operators.ini names. See
// Note [Where the kernel sits].
std::function<void(bool)> makeInterceptor(Runtime&, const std::string& key);

} // namespace torch::dtr
