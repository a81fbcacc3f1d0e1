// The extension module towline._backend. towline/_backend.pyi declares it to type checkers.

#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include <towline/join.hpp>
#include <towline/runtime.hpp>

#include "backend.hpp"
#include "errors.hpp"
#include "gate.hpp"
#include "interpreter.hpp"
#include "work.hpp"
#include "world.hpp"

namespace towline::pytorch {
namespace {

namespace py = pybind11;
using ReleasesGil = py::call_guard<py::gil_scoped_release>;

/// Finds a world for as long as some group keeps it.
struct WeakWorld {
  std::weak_ptr<World> world;
};

/// torch 2.11 deep-copies a backend's options to split it, which its own class does not allow.
struct CopyableOptions : c10d::Backend::Options {
  explicit CopyableOptions(const c10d::Backend::Options& options) : c10d::Backend::Options(options) {}
};

/// Lets waiting calls start and running callbacks end, then keeps our threads out of the interpreter for good.
void leave_interpreter(std::chrono::duration<double> patience) {
  Gate::wait_for_all(patience);
  World::wait_for_endings(std::chrono::seconds(1));
  interpreter::begin_ending();
  if (!interpreter::close_when_idle(std::chrono::seconds(1))) {
    // A callback may be waiting for a rank that will never answer.
    Operation::abandon_all();
    if (!interpreter::close_when_idle(patience)) interpreter::close_now();
  }
  // A daemon thread that has just left a wait gets the GIL now, while that is still safe.
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

void release_threads() { interpreter::turn_threads_away(Operation::abandon_all); }

py::dict all_counters() {
  const Counters counters = [] {
    const py::gil_scoped_release released;
    return World::counters();
  }();
  using py::literals::operator""_a;
  return py::dict("submitted"_a = counters.submitted, "succeeded"_a = counters.succeeded, "failed"_a = counters.failed,
                  "bytes_sent"_a = counters.bytes_sent, "bytes_received"_a = counters.bytes_received,
                  "envelopes_sent"_a = counters.envelopes_sent, "packets_sent"_a = counters.packets_sent,
                  "chunks_sent"_a = counters.chunks_sent, "bytes_staged"_a = counters.bytes_staged,
                  "bytes_held"_a = counters.bytes_held);
}

auto all_pending() {
  std::vector<std::tuple<std::string, std::string, std::string, std::chrono::nanoseconds>> list;
  for (const Pending& each : World::pending()) list.emplace_back(each.channel, each.operation, each.state, each.age);
  return list;
}

std::shared_ptr<World> join_world(Endpoint& endpoint, const std::vector<std::string>& addresses, double seconds) {
  return World::join(std::move(endpoint), addresses, std::chrono::duration<double>(seconds));
}

/// It lasts as long as the process, and this rank never gives it up, since every rank of the job would have to agree to
/// start another.
std::shared_ptr<World> mpi_world() {
  static const auto* const world = new std::shared_ptr(std::make_shared<World>(Runtime()));
  [[maybe_unused]] static const auto* const claim = new World::Claim((*world)->claim());
  return *world;
}

/// `members` are ranks of `world`. Equal names are one channel, and `title` is what reports call it. `default_ranks` is
/// as in `Place`.
c10::intrusive_ptr<Backend> make_backend(const std::shared_ptr<World>& world, Ranks members, std::string name,
                                         const std::string& title, std::chrono::milliseconds timeout,
                                         Ranks default_ranks) {
  Place place{.name = std::move(name), .world_ranks = std::move(members), .default_ranks = std::move(default_ranks)};
  return c10::make_intrusive<Backend>(Group::open(world, std::move(place), title), timeout);
}

Work& receive_in(c10d::Work& work) {
  auto* const ours = dynamic_cast<Work*>(&work);
  if (ours == nullptr || !ours->operation().is_receive()) {
    throw py::value_error("this Work is not that of a receive in a \"towline\" group");
  }
  return *ours;
}

/// The sender's global rank, and the tensor.
std::pair<std::uint64_t, at::Tensor> message_in(c10d::Work& work) {
  Work& receive = receive_in(work);
  receive.wait(kNoTimeout);
  return {receive.operation().group().place().global_rank(receive.sourceRank()), receive.result().front()};
}

void define_worlds(py::module_& module) {
  py::class_<Endpoint>(module, "Endpoint").def(py::init<>()).def("address", &Endpoint::address);

  py::class_<World, std::shared_ptr<World>>(module, "World")
      .def_property_readonly("rank", [](const World& self) { return self.comm().rank(); })
      .def_property_readonly("size", [](const World& self) { return self.comm().size(); })
      .def("intact", &World::intact, ReleasesGil());

  py::class_<WeakWorld>(module, "WeakWorld")
      .def(py::init([](const std::shared_ptr<World>& world) { return WeakWorld{world}; }))
      .def("get", [](const WeakWorld& self) {
        const std::shared_ptr<World> world = self.world.lock();
        return world && !world->inherited() ? world : nullptr;
      });

  module.def("join", join_world, ReleasesGil());
  module.def("mpi_world", mpi_world, ReleasesGil());
  module.def("end_worlds", World::end_all, ReleasesGil());
  module.def("counters", all_counters);
  module.def("pending", all_pending, ReleasesGil());
}

void define(py::module_& module) {
  py::module_::import("torch.distributed");
  interpreter::open();
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const Error& error) {
      const std::string text = message_of(error.code(), error.what());
      PyErr_SetString(py::module_::import("torch.distributed").attr("DistBackendError").ptr(), text.c_str());
    }
  });

  define_worlds(module);

  py::class_<CopyableOptions, c10d::Backend::Options, c10::intrusive_ptr<CopyableOptions>>(module, "Options")
      .def("__deepcopy__", [](const CopyableOptions& self, const py::dict& /*memo*/) {
        return c10::make_intrusive<CopyableOptions>(self);
      });

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init(&make_backend))
      .def(py::init<int, int, std::chrono::milliseconds>())
      .def("channel", &Backend::channel)
      .def("subgroup", &Backend::subgroup)
      .def("survivors", &Backend::survivors)
      .def("unique_name", &Backend::unique_name)
      .def("recv_message", &Backend::recv_message, ReleasesGil())
      // torch 2.11 offers it on NCCL's class alone.
      .def("get_error", &Backend::getError, ReleasesGil())
      .def_property_readonly(
          "options", [](Backend& self) { return c10::make_intrusive<CopyableOptions>(*self.getBackendOptions()); })
      // torch asks this of the ranks that a new group leaves out. They have nothing to do.
      .def("perform_nocolor_split", [](const Backend& /*self*/, const py::object& /*device*/) {});

  module.def("message", message_in, ReleasesGil());
  module.def(
      "cancel", [](c10d::Work& work) { return receive_in(work).operation().cancel(); }, ReleasesGil());
  // In seconds, as a timedelta may not fit in nanoseconds.
  module.def("override_timeout", [](std::optional<double> seconds) -> std::optional<double> {
    using Seconds = std::chrono::duration<double>;
    const auto before = Backend::override_timeout(seconds ? Timeout(Seconds(*seconds)) : Timeout()).value();
    return before ? std::optional(Seconds(*before).count()) : std::nullopt;
  });
  module.def("release_threads", release_threads, ReleasesGil());
  module.def("leave_interpreter", leave_interpreter, ReleasesGil());
}

}  // namespace
}  // namespace towline::pytorch

PYBIND11_MODULE(_backend, module) { towline::pytorch::define(module); }
