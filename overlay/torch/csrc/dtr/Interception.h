#pragma once

namespace torch::dtr {

// See Note [Where the kernel sits]. Both need the runtime's lock.
void setIntercepting(bool intercepting);
// Catches up with operators that were defined since the last call.
void interceptNewOperators();

} // namespace torch::dtr
