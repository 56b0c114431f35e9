# The upstream commits that the fork is built on. The format is in docs/maintain.md.
format: 1
default: v2.14.1
git: https://github.com/pytorch/pytorch.git
pins:
  v2.6.0:
    commit: 2236df1770800ffea5697b11b0bb0d910b2e59e1
    wheel: 2.6.0
    torchvision: 0.21.0
    debian:
      suite: trixie
      version: 2.6.0+dfsg-7
      sha256: 24783f3515b228ee476e788608ea0beea80409dbc8e861b6b8035c592d79646e
    # Upstream sets no upper limits. These keep to the series that trixie builds it with.
    build_requirements: ["cmake<4", "setuptools<79"]
  v2.11.0:
    commit: 70d99e998b4955e0049d13a98d77ae1b14db1f45
    wheel: 2.11.0
    torchvision: 0.26.0
  v2.13.0:
    commit: cf30153c4c131c8164ee7798e5022d810682e2cb
    wheel: 2.13.0
    torchvision: 0.28.0
  # The smallest download. pip needs an index that has upstream's CPU builds.
  v2.13.0+cpu:
    commit: cf30153c4c131c8164ee7798e5022d810682e2cb
    wheel: 2.13.0+cpu
  v2.14.1:
    commit: 5c4886908584029761b579af026dcfb627c84070
    wheel: 2.14.1
    torchvision: 0.29.1
  v2.15.0:
    commit: d0f2af8b66b20da4baa50644c0cd3f887a2eae2e
    wheel: 2.15.0
    torchvision: 0.29.2
  v2.16.0:
    commit: 3136e671b6655d0fc6b0ac390914ce030fdb473c
    wheel: 2.16.0
    torchvision: 0.29.2
