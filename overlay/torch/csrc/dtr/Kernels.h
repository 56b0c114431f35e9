#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <torch/csrc/dtr/Operator.h>
#include <torch/csrc/dtr/Storages.h>

namespace torch::dtr {

using torch::jit::Stack;

// The kernel of every ATen operator: restores its arguments, runs it, and
// records it for replay.
void runAten(const Operator& op, c10::DispatchKeySet keys, Stack& stack);

// Calls that are never replayed; each is described in OpaqueKernels.cpp.
using OpaqueKernel =
    void(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack);
OpaqueKernel runForeign;
OpaqueKernel runAsynchronous;
OpaqueKernel runRawComposite;
OpaqueKernel runLengthReader;
OpaqueKernel runDetach;

inline c10::DispatchKeySet keysBelowOurs(c10::DispatchKeySet keys) {
  return keys &
      c10::DispatchKeySet(
             c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
}

// Whether a call is none of our business: it is part of another, perhaps on a
// worker thread, or the runtime has just gone idle.
bool isBystander();

// Whether a tensor is just a storage on the CPU or CUDA, with sizes and
// strides.
bool isPlain(const at::Tensor& tensor);

// The storages with memory behind a tensor: one if it is plain, those of its
// indices and values if it is sparse.
c10::SmallVector<c10::StorageImpl*, 3> storagesOf(const at::Tensor& tensor);
c10::SmallVector<c10::StorageImpl*, 3> storagesOf(
    c10::ArrayRef<c10::IValue> values);

// Whether the storage is a new allocation that nothing else knows of.
bool isFresh(const c10::Storage& storage);

// Whom the results of a call belong to, given its arguments' greatest owner.
Owner ownerOfResults(Owner of_arguments);

} // namespace torch::dtr
