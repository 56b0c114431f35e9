// A profiler that records shapes also reads each argument's address, before the
// call has come to us. An evicted storage throws then. So while one runs, a
// callback ahead of its own shows it a tensor without memory in that place.

#include <torch/csrc/dtr/python/Bindings.h>

#include <ATen/Parallel.h>
#include <ATen/record_function.h>
#include <torch/csrc/dtr/replay/Recipe.h>
#include <torch/csrc/dtr/support/Private.h>

namespace torch::dtr {

DTR_PRIVATE_FIELD(at::RecordFunction, inputs_)

namespace {

struct StandIns final : at::ObserverContext {
  std::vector<c10::IValue> inputs;
};

c10::IValue standInFor(const c10::IValue& value) {
  if (value.isTensorList() || value.isOptionalTensorList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& item : value.toListRef()) {
      list.push_back(standInFor(item));
    }
    return list;
  }
  if (!value.isTensor() || !value.toTensor().defined() ||
      !isPlain(value.toTensor())) {
    return value;
  }
  const c10::Storage& storage = value.toTensor().storage();
  const Buffer* buffer =
      runtime().storages.find(storage.unsafeGetStorageImpl());
  if (buffer == nullptr || buffer->resident()) {
    return value;
  }
  return Geometry(value.toTensor())
      .over(
          {c10::Storage::use_byte_size_t(),
           storage.nbytes(),
           c10::DataPtr(nullptr, storage.device())});
}

std::unique_ptr<at::ObserverContext> showStandIns(
    const at::RecordFunction& call) {
  auto& inputs = private_inputs_(const_cast<at::RecordFunction&>(call));
  if (inputs.empty() || !runtime().active() || at::in_parallel_region()) {
    return nullptr;
  }
  const Lock lock;
  auto stand_ins = std::make_unique<StandIns>();
  for (const c10::IValue& input : inputs) {
    stand_ins->inputs.push_back(standInFor(input));
  }
  inputs = c10::ArrayRef<const c10::IValue>(
      stand_ins->inputs.data(), stand_ins->inputs.size());
  return stand_ins;
}

} // namespace

void bindProfiler(py::module_& module) {
  // It slows every operator, so it is there only while it is needed.
  module.def("count_profilers", [](int change) {
    static int running = 0;
    static at::CallbackHandle handle;
    const int before = std::exchange(running, std::max(running + change, 0));
    if (before == 0 && running > 0) {
      handle = at::addGlobalCallback(at::RecordFunctionCallback(&showStandIns));
    } else if (before > 0 && running == 0) {
      at::removeCallback(handle);
    }
  });
}

} // namespace torch::dtr
