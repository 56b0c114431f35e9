#pragma once

#include <torch/csrc/dtr/core/Graph.h>
#include <torch/csrc/dtr/storage/Allocators.h>
#include <torch/csrc/dtr/storage/Streams.h>

namespace torch::dtr {

// What all recipes share.
struct ReplayContext {
  Graph& graph;
  Streams& streams;
  const Allocators& allocators;
  // Takes the operator's name, its device and the seconds that it took.
  std::function<void(const Call&, const std::string&, Pool, double)> on_replay;
};

} // namespace torch::dtr
