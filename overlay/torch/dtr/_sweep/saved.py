"""Copies of tensors on the host, from which they can be put back.

A copy does not keep its original alive. If a step drops an old gradient or rebinds a buffer, the
device gets that memory back as it would in training, and a new tensor is made afterwards.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch.utils.weak import TensorWeakRef


def is_dense(tensor: torch.Tensor) -> bool:
    """Return whether the tensor is no more than a storage with strides."""
    return (
        tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)
        and not _is_wrapper(tensor)
    )


def _is_wrapper(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _geometry(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.storage_offset(), tensor.size(), tensor.stride()


class SavedStorage:
    """The bytes of a storage, which several tensors may share."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self._original = weakref.ref(storage)
        self._device = storage.device
        self._bytes = _bytes_of(storage).to("cpu", copy=True)

    def restore(self) -> torch.UntypedStorage:
        storage = self._original()
        if storage is None:
            storage = torch.UntypedStorage(len(self._bytes), device=self._device)
            self._original = weakref.ref(storage)
        elif storage.nbytes() != len(self._bytes):
            storage.resize_(len(self._bytes))
        # What has not changed may be a file that is mapped read-only.
        if self._device.type != "cpu" or not torch.equal(_bytes_of(storage), self._bytes):
            _bytes_of(storage).copy_(self._bytes)
        return storage


class SavedDense:
    """A dense tensor: which storage it views, and how."""

    def __init__(self, tensor: torch.Tensor, storage: SavedStorage) -> None:
        self._original = TensorWeakRef(tensor)
        self._storage = storage
        self._type, self._dtype, self._geometry = type(tensor), tensor.dtype, _geometry(tensor)
        is_special = tensor.requires_grad or tensor.is_conj() or tensor.is_neg() or vars(tensor)
        self._irreplaceable = tensor if is_special or self._type is not torch.Tensor else None

    def restore(self) -> torch.Tensor:
        storage, tensor = self._storage.restore(), self._original()
        if tensor is None:
            tensor = self._view(storage)
            self._original = TensorWeakRef(tensor)
        elif tensor.untyped_storage() is not storage or _geometry(tensor) != self._geometry:
            tensor.data = self._view(storage)
        tensor.__class__ = self._type  # That of a lazy module's parameter changes.
        return tensor

    def _view(self, storage: torch.UntypedStorage) -> torch.Tensor:
        empty = torch.empty(0, dtype=self._dtype, device=storage.device)
        return empty.set_(storage, *self._geometry)


class SavedOther:
    """A tensor of another kind. The tensors inside a subclass are saved on their own."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self._version = tensor, version_of(tensor)
        has_values = not (tensor.is_meta or _is_wrapper(tensor))
        self._copy = tensor.detach().to("cpu", copy=True) if has_values else None

    def restore(self) -> torch.Tensor:
        if self._copy is not None and version_of(self._tensor) != self._version:
            self._tensor.copy_(self._copy.to(self._tensor.device))
        return self._tensor


def version_of(tensor: torch.Tensor) -> int:
    """Return a number that grows with each write."""
    return 0 if tensor.is_inference() else tensor._version
