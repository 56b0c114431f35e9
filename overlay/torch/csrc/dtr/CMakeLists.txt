# torch.dtr._C in a source build. A graft compiles the same files without CMake.
file(GLOB_RECURSE DTR_SOURCES CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
if(NOT USE_CUDA)
  list(FILTER DTR_SOURCES EXCLUDE REGEX "(^|/)cuda/")
endif()

Python_add_library(torch_dtr MODULE WITH_SOABI ${DTR_SOURCES})
target_link_libraries(torch_dtr PRIVATE
  torch
  torch_python
  pybind::pybind11
  $<TARGET_NAME_IF_EXISTS:fmt::fmt-header-only>)
if(USE_CUDA)
  target_compile_definitions(torch_dtr PRIVATE USE_CUDA)
  target_link_libraries(torch_dtr PRIVATE c10_cuda)
endif()
set_target_properties(torch_dtr PROPERTIES
  OUTPUT_NAME _C
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}"
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  INSTALL_RPATH "$ORIGIN/../lib")

# Under setuptools and scikit-build-core alike, the install prefix becomes the package torch.
install(TARGETS torch_dtr LIBRARY DESTINATION dtr)
