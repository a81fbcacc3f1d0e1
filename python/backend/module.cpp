// The extension module towline._backend. towline/_backend.pyi declares it to type checkers.

#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include <chrono>
#include <optional>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include <towline/runtime.hpp>

#include "backend.hpp"
#include "errors.hpp"
#include "gate.hpp"
#include "interpreter.hpp"
#include "work.hpp"

namespace towline::pytorch {
namespace {

namespace py = pybind11;

/// torch 2.11 deep-copies a backend's options to split it, which its own class does not allow.
struct CopyableOptions : c10d::Backend::Options {
  explicit CopyableOptions(const c10d::Backend::Options& options) : c10d::Backend::Options(options) {}
};

/// Lets waiting calls start and running callbacks end, then keeps our threads out of the interpreter for good.
void leave_interpreter(std::chrono::duration<double> patience) {
  if (interpreter::in_forked_child()) return;
  Gate::wait_for_all(patience);
  interpreter::begin_ending();
  if (!interpreter::close_when_idle(std::chrono::seconds(1))) {
    // A callback may be waiting for a rank that will never answer.
    Operation::abandon_all();
    if (!interpreter::close_when_idle(patience)) interpreter::close_now();
  }
  // A daemon thread that has just left a wait gets the GIL now, while that is still safe.
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

void release_threads() {
  if (!interpreter::in_forked_child()) interpreter::turn_threads_away(Operation::abandon_all);
}

py::dict counters_of(const Runtime& runtime) {
  const Counters counters = runtime.counters();
  using py::literals::operator""_a;
  return py::dict("submitted"_a = counters.submitted, "succeeded"_a = counters.succeeded, "failed"_a = counters.failed,
                  "bytes_sent"_a = counters.bytes_sent, "bytes_received"_a = counters.bytes_received,
                  "envelopes_sent"_a = counters.envelopes_sent, "packets_sent"_a = counters.packets_sent,
                  "chunks_sent"_a = counters.chunks_sent, "bytes_staged"_a = counters.bytes_staged,
                  "bytes_held"_a = counters.bytes_held);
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
  return {receive.operation().group().global_ranks()[receive.sourceRank()], receive.result().front()};
}

void define(py::module_& module) {
  using ReleasesGil = py::call_guard<py::gil_scoped_release>;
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

  py::class_<CopyableOptions, c10d::Backend::Options, c10::intrusive_ptr<CopyableOptions>>(module, "Options")
      .def("__deepcopy__", [](const CopyableOptions& self, const py::dict& /*memo*/) {
        return c10::make_intrusive<CopyableOptions>(self);
      });

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def("channel", &Backend::channel)
      .def("recv_message", &Backend::recv_message, ReleasesGil())
      // torch 2.11 offers it on NCCL's class alone.
      .def("get_error", &Backend::getError, ReleasesGil())
      .def_property_readonly(
          "options", [](Backend& self) { return c10::make_intrusive<CopyableOptions>(*self.getBackendOptions()); })
      // torch asks this of the ranks that a new group leaves out. They have nothing to do.
      .def("perform_nocolor_split", [](const Backend& /*self*/, const py::object& /*device*/) {});

  // Python never destroys it: the library's exit handler knows the exit status, and so whether to wait for the peers.
  py::class_<Runtime, std::unique_ptr<Runtime, py::nodelete>>(module, "Runtime")
      .def(py::init([] {
        const py::gil_scoped_release released;
        return new Runtime;
      }))
      .def_property_readonly("rank", [](const Runtime& self) { return self.world().rank(); })
      .def_property_readonly("size", [](const Runtime& self) { return self.world().size(); })
      .def("group",
           [](const Runtime& self, const std::vector<std::uint64_t>& ranks, const std::string& name,
              const std::string& title, std::chrono::milliseconds timeout) {
             return c10::make_intrusive<Backend>(self.world().subgroup(ranks, name, title), timeout, ranks);
           })
      .def("counters", counters_of)
      .def(
          "pending",
          [](const Runtime& self) {
            std::vector<std::tuple<std::string, std::string, std::string, std::chrono::nanoseconds>> list;
            for (const Pending& each : self.pending()) {
              list.emplace_back(each.channel, each.operation, each.state, each.age);
            }
            return list;
          },
          ReleasesGil())
      .def("shutdown", &Runtime::shutdown, ReleasesGil());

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
