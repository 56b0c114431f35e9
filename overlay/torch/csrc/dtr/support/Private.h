#pragma once

// A graft cannot change upstream's C++, and needs a few of its private fields.
// Access is not checked in an explicit instantiation, so this is standard C++,
// and a field that upstream renames is a compile error, never a wrong offset.
// Search for DTR_PRIVATE_FIELD to see them all.
//
// DTR_PRIVATE_FIELD(Class, field), at namespace scope, defines the function
// private_field(object), which returns a reference to object.field.
#define DTR_PRIVATE_FIELD(Class, field)           \
  auto& private_##field(Class& object);           \
  template <auto pointer>                         \
  struct Expose_##field {                         \
    friend auto& private_##field(Class& object) { \
      return object.*pointer;                     \
    }                                             \
  };                                              \
  template struct Expose_##field<&Class::field>;
