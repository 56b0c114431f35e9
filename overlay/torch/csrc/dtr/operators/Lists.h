#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <string>
#include <unordered_map>
#include <vector>

namespace torch::dtr {

// The lists of torch/dtr/operators.ini, by title. The module fills it.
inline std::unordered_map<std::string, std::vector<std::string>> name_lists;

// Whether the list has an entry for the name, or for that overload of it.
inline bool isListed(
    const char* title,
    const std::string& name,
    const std::string& overload = "") {
  const std::vector<std::string>& entries = name_lists.at(title);
  return std::any_of(entries.begin(), entries.end(), [&](const auto& entry) {
    return (entry[0] == '*' || entry[0] == name[0]) &&
        (fnmatch(entry.c_str(), name.c_str(), 0) == 0 ||
         entry == name + '.' + overload);
  });
}

} // namespace torch::dtr
