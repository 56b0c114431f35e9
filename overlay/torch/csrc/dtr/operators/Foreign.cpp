// What we know of calls from outside ATen. See Note [Opaque calls].

#include <torch/csrc/dtr/operators/Operator.h>

#include <algorithm>

namespace torch::dtr {
namespace {

// Whether a recipe can hold a value of this type, and finds its tensors.
bool isData(const c10::Type& type, int lists = 0) {
  switch (type.kind()) {
    case c10::TypeKind::OptionalType:
      return isData(*type.containedType(0), lists);
    case c10::TypeKind::ListType:
      return isData(*type.containedType(0), lists + 1);
    case c10::TypeKind::TensorType:
      return lists <= 1;
    case c10::TypeKind::BoolType:
    case c10::TypeKind::ComplexType:
    case c10::TypeKind::DeviceObjType:
    case c10::TypeKind::FloatType:
    case c10::TypeKind::IntType:
    case c10::TypeKind::NumberType:
    case c10::TypeKind::StringType:
    case c10::TypeKind::SymIntType:
      return true;
    default:
      return false;
  }
}

} // namespace

const char* Operator::whyNeverReplayed(const c10::OperatorHandle& handle) {
  const c10::FunctionSchema& schema = handle.schema();
  if (schema.is_mutable()) {
    return "it is a custom operator that writes to its arguments";
  }
  if (handle.hasTag(at::Tag::nondeterministic_bitwise)) {
    return kNotDeterministic;
  }
  const auto& arguments = schema.arguments();
  const bool plain = !schema.is_vararg() && !schema.is_varret() &&
      std::all_of(arguments.begin(), arguments.end(), [](const auto& argument) {
        return isData(*argument.type());
      });
  return plain ? nullptr : "it is a custom operator that takes an object";
}

Operator::Operator(
    std::string name,
    size_t argument_count,
    size_t result_count,
    Kernel kernel,
    bool trusted)
    : name(std::move(name)),
      argument_count(argument_count),
      result_count(result_count),
      opaque(true),
      trusted(trusted),
      kernel_(std::move(kernel)),
      roles_(argument_count, Role::Read) {}

Operator::Operator(std::string name, std::vector<Role> roles, Kernel kernel)
    : Operator(std::move(name), roles.size(), 0, std::move(kernel), true) {
  roles_ = std::move(roles);
  launch = true;
}

} // namespace torch::dtr
