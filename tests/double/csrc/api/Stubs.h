// Functions that ignore their arguments, or all but the first. The caller
// cleans up after a C call, so they need not declare the rest. Each is defined
// under a name of its own, which no header of CUDA's contradicts.

#pragma once

#define STUB_TEXT(name) #name
// Follow with a body. `name` may be one of CUDA's macros that add "_v2".
#define STUB(name, ...)                                             \
  extern "C" int stub_##name(__VA_ARGS__) __asm__(STUB_TEXT(name)); \
  int stub_##name(__VA_ARGS__)

// All of the libraries have 0 for success.
#define SUCCEEDS(name) \
  STUB(name) {         \
    return 0;          \
  }

// Makes a handle with nothing behind it.
#define CREATES(name)         \
  STUB(name, void** handle) { \
    *handle = handle;         \
    return 0;                 \
  }

namespace cuda_double {

// What a handle of cuBLAS, cuDNN or cuSOLVER points to.
struct Handle {
  void* stream = nullptr;
};

} // namespace cuda_double

#define HANDLE_FUNCTIONS(create, destroy, set_stream)           \
  STUB(create, cuda_double::Handle** handle) {                  \
    *handle = new cuda_double::Handle();                        \
    return 0;                                                   \
  }                                                             \
  STUB(destroy, cuda_double::Handle* handle) {                  \
    delete handle;                                              \
    return 0;                                                   \
  }                                                             \
  STUB(set_stream, cuda_double::Handle* handle, void* stream) { \
    handle->stream = stream;                                    \
    return 0;                                                   \
  }

// Launches a kernel on the stream of its handle.
#define LAUNCHES(name)                            \
  STUB(name, cuda_double::Handle* handle) {       \
    return cuda_double::launchOn(handle->stream); \
  }
