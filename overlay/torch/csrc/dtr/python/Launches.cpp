// Note [Launches]
// ~~~~~~~~~~~~~~~
// A graph from Inductor is Python code that allocates buffers, and calls ATen
// and generated kernels on them. torch/dtr/_hooks/compiled has it allocate
// blank tensors and launch its kernels from here. Each launch is then an opaque
// call that writes to its arguments, and the rest are operators as ever.
//
// A kernel's signature says what it only reads. It overwrites the graph's new
// buffers, and is taken to update all else. It often has several views of one
// storage, so the call has one operand for each storage, and a replay remakes
// the views.

#include <torch/csrc/dtr/python/Bindings.h>

#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/dtr/dispatch/Kernels.h>
#include <torch/csrc/dtr/storage/Unallocated.h>

namespace torch::dtr {
namespace {

// The lists of tensors that follow the launch on the operator's stack.
enum List : size_t { Read, Copy, Overwritten, Updated, Scratch, kLists };
using Lists = std::array<std::vector<at::Tensor>, kLists>;
using Place = std::pair<List, size_t>;

// Some updates are replayed from a copy, if that is so many times smaller than
// the results. One of kept values, such as running statistics, would otherwise
// keep all results. And Inductor hands a row's mean the memory of the layer
// before's, which would chain each replay to all earlier ones.
constexpr size_t kKeptShare = 8;
constexpr size_t kTinyShare = 32;
constexpr const char* kCopied =
    "it is a copy of what a compiled kernel updates";

c10::StorageImpl* storageOf(const at::Tensor& tensor) {
  return tensor.storage().unsafeGetStorageImpl();
}

// Of all its storage. It is a call like any other, so that a plan foresees it.
at::Tensor copyOf(const at::Tensor& tensor) {
  at::Tensor copy = tensorOver(tensor.storage(), at::kByte).clone();
  runtime().storages.pin(storageOf(copy), kCopied, Pin::Value);
  return copy;
}

// A kernel with its arguments, but for their memory.
struct Launch final : torch::CustomClassHolder {
  struct View {
    size_t position;
    Geometry geometry;
    // Its storage, by the order in which they come among the arguments.
    size_t storage;
  };

  Launch(py::handle kernel, py::handle arguments, py::handle keywords)
      : call(py::make_tuple(kernel, arguments, keywords)) {}

  const PythonObject call;
  // What a replay puts among the arguments. The first run has the real ones.
  std::vector<View> views;
  // Where each storage is on the stack, and which have a copy there.
  std::vector<Place> places;
  std::vector<size_t> copied;
};

void runLaunch(c10::DispatchKeySet, Stack& stack) {
  const auto launch =
      c10::static_intrusive_pointer_cast<Launch>(stack.front().toCapsule());
  const auto operand = [&](Place place) {
    return stack[1 + place.first].toListRef()[place.second].toTensor();
  };
  for (size_t i = 0; i < launch->copied.size(); ++i) {
    const at::Tensor copy = operand({Copy, i});
    void* target =
        addressOf(storageOf(operand(launch->places[launch->copied[i]])));
    copyInto(target, copy.const_data_ptr(), copy.device(), copy.nbytes());
  }
  const py::gil_scoped_acquire gil;
  const auto call = py::reinterpret_borrow<py::tuple>(launch->call.get());
  const py::list arguments(py::tuple{call[1]});
  for (const auto& [position, geometry, storage] : launch->views) {
    arguments[position] =
        geometry.over(operand(launch->places[storage]).storage());
  }
  call[0](*arguments, **call[2]);
  stack.clear();
}

// One of Inductor's kernels.
class Kernel {
 public:
  Kernel(
      const std::string& name,
      py::object function,
      std::vector<bool> reads,
      bool races,
      bool fills)
      : op_(operatorNamed(name)),
        function_(std::move(function)),
        reads_(std::move(reads)),
        races_(races),
        fills_(fills) {}

  void launch(const py::args& arguments, const py::kwargs& keywords) const {
    HANDLE_TH_ERRORS
    const py::list scalars(arguments);
    const auto again =
        c10::make_intrusive<Launch>(function_, scalars, keywords);
    std::vector<Operand> operands;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (THPVariable_Check(arguments[i].ptr())) {
        const at::Tensor& tensor = THPVariable_Unpack(arguments[i].ptr());
        again->views.push_back(
            {i, Geometry(tensor), note(operands, tensor, !reads_.at(i))});
        scalars[i] = py::none();
      }
    }
    Stack stack{c10::IValue::make_capsule(again)};
    for (std::vector<at::Tensor>& list : sort(operands, *again)) {
      stack.emplace_back(std::move(list));
    }
    const auto first = c10::IValue::make_capsule(
        c10::make_intrusive<Launch>(function_, arguments, keywords));
    runOperator(
        runtime(), op_, {}, stack, {&first, {}, races_ ? kRaces : nullptr});
    END_HANDLE_TH_ERRORS_PYBIND
  }

 private:
  struct Operand {
    at::Tensor tensor;
    List list;
  };

  // Graphs have kernels of one name, and statistics outlive them all.
  static const Operator& operatorNamed(const std::string& name) {
    static auto& operators = *new std::unordered_map<std::string, Operator>();
    const std::vector<Role> roles{
        Role::Read,
        Role::Read,
        Role::Read,
        Role::Overwrite,
        Role::Update,
        Role::Scratch};
    return operators.try_emplace(name, name, roles, &runLaunch).first->second;
  }

  // Returns the index of its storage.
  static size_t
  note(std::vector<Operand>& operands, const at::Tensor& tensor, bool written) {
    size_t index = 0;
    while (index < operands.size() &&
           storageOf(operands[index].tensor) != storageOf(tensor)) {
      ++index;
    }
    if (index == operands.size()) {
      operands.push_back({tensor, Read});
    }
    if (written && operands[index].list == Read) {
      operands[index] = {tensor, Updated};
    }
    return index;
  }

  Lists sort(std::vector<Operand>& operands, Launch& launch) const {
    const Lock lock;
    size_t kept_bytes = 0;
    size_t other_bytes = 0;
    for (auto& [tensor, list] : operands) {
      if (list == Read) {
        continue;
      }
      const Buffer* buffer = runtime().storages.find(storageOf(tensor));
      if (buffer == nullptr || (buffer->kept() && !buffer->blank)) {
        list = Scratch;
      } else if (fills_ && isUnallocated(*buffer)) {
        list = Overwritten;
      }
      (list == Scratch ? kept_bytes : other_bytes) += tensor.storage().nbytes();
    }
    const bool replayable = !races_ && kept_bytes * kKeptShare < other_bytes;
    Lists lists;
    for (auto& [tensor, list] : operands) {
      const bool is_tiny = tensor.storage().nbytes() * kTinyShare < other_bytes;
      if (replayable && (list == Scratch || (list == Updated && is_tiny))) {
        launch.copied.push_back(launch.places.size());
        lists[Copy].push_back(copyOf(tensor));
        list = list == Scratch ? Scratch : Overwritten;
      } else if (list == Scratch) {
        list = Updated;
      }
      launch.places.emplace_back(list, lists[list].size());
      lists[list].push_back(std::move(tensor));
    }
    return lists;
  }

  const Operator& op_;
  const py::object function_;
  const std::vector<bool> reads_;
  const bool races_;
  // Whether it writes all of a buffer that it is the first to write.
  const bool fills_;
};

} // namespace

void bindLaunches(py::module_& module) {
  py::class_<Kernel>(module, "Kernel")
      .def(
          py::init<
              const std::string&,
              py::object,
              std::vector<bool>,
              bool,
              bool>())
      .def("__call__", &Kernel::launch)
      .def("run", &Kernel::launch);
}

} // namespace torch::dtr
