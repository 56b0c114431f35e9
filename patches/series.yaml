# Every edit to a file that upstream owns, in the order of application.
# The format is in docs/build.md.
format: 1
revision: 1
patches:
  - file: import-dtr.patch
    why: Makes torch.dtr and the checkpoint methods of Tensor available after a plain `import torch`.
    drop_when: Upstream ships torch.dtr.
  - file: inductor-unmanaged.patch
    why: Inductor's kernels use raw pointers, so a compiled graph must run with its tensors in memory.
    drop_when: Upstream has a hook around the call of a compiled graph.
