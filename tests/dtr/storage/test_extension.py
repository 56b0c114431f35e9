"""A C++ extension that takes pointers itself, as those built before this fork existed do."""

import ctypes
import subprocess
from pathlib import Path

import pytest
import torch
from support import assert_matches_stock, assert_same

# Only c10's headers, which compile in seconds. Tensor::data_ptr() ends in these same calls.
SOURCE = """
#include <c10/core/TensorImpl.h>

#include <string>

static std::string error;

extern "C" const char* scale(c10::TensorImpl* tensor, float factor) try {
  auto* values = static_cast<float*>(tensor->mutable_data());
  for (int64_t i = 0; i < tensor->numel(); ++i) values[i] *= factor;
  return nullptr;
} catch (const c10::Error& caught) {
  return (error = caught.what_without_backtrace()).c_str();
}

extern "C" const char* first(const c10::TensorImpl* tensor, float* result) try {
  *result = *static_cast<const float*>(tensor->data());
  return nullptr;
} catch (const c10::Error& caught) {
  return (error = caught.what_without_backtrace()).c_str();
}
"""


class Extension:
    def __init__(self, folder):
        root, source, library = Path(torch.__file__).parent, folder / "raw.cpp", folder / "raw.so"
        source.write_text(SOURCE)
        abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
        flags = ["-std=c++20", "-shared", "-fPIC", abi, f"-I{root}/include", f"-L{root}/lib"]
        subprocess.run(["c++", *flags, source, "-lc10", "-o", library], check=True)
        self.library = ctypes.PyDLL(library)

    def scale(self, tensor, factor):
        self._call(self.library.scale, tensor, ctypes.c_float(factor))

    def first(self, tensor):
        result = ctypes.c_float()
        self._call(self.library.first, tensor, ctypes.byref(result))
        return result.value

    @staticmethod
    def _call(function, tensor, argument):
        function.restype = ctypes.c_char_p
        if error := function(ctypes.c_void_p(tensor._cdata), argument):
            raise RuntimeError(error.decode())


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    return Extension(tmp_path_factory.mktemp("extension"))


def test_pointer_of_an_evicted_tensor_is_an_error_that_names_the_way_out(extension):
    with torch.dtr.check():
        x = torch.arange(1.0, 65.0)
        assert torch.dtr.is_evicted(x)
        for access in (extension.first, lambda tensor: extension.scale(tensor, 2)):
            with pytest.raises(RuntimeError, match=r"pin\(\)"):
                access(x)
        x.pin()
        extension.scale(x, 2)
        assert extension.first(x) == 2
    assert_same(x, torch.arange(1.0, 65.0) * 2)


@pytest.mark.parametrize("origin", ["plain", "computed", "pinned"])
def test_write_to_a_resident_tensor(origin, extension):
    existing = [torch.arange(64.0) for _ in range(2)]

    def program():
        x = existing.pop() if origin == "plain" else existing.pop().sin()
        results = [x.cos()]
        if origin == "pinned":
            x.pin()
        for _ in range(2):
            extension.scale(x, 3)
            results.append(torch.outer(x, x))
        for tensor in (x, *results):
            torch.dtr.evict(tensor)
        return results, x

    if origin == "computed" or torch.__version__ >= "2.13":
        assert_matches_stock(program, torch.dtr.budget("1GiB"))
        return
    # Without materializers, the write to a kept tensor shows only once its old value is gone.
    with torch.dtr.budget("1GiB"):
        results, _ = program()
    with pytest.raises(RuntimeError, match=r"cannot replay aten::cos: a C\+\+ extension"):
        results[0].sum()
    results.clear()


def test_custom_operator_is_given_resident_tensors(extension):
    with torch.library._scoped_library("dtr_extension", "DEF") as library:
        library.define("scale_(Tensor(a!) x, float factor) -> ()")
        library.impl("scale_", extension.scale, "CPU")

        def program():
            x = torch.randn(64)
            before = x.sin()
            torch.ops.dtr_extension.scale_(x, 3)
            return before, x, x.cos()

        assert_matches_stock(program)
