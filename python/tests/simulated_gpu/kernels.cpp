// Replaces torch's CUDA kernels with its CPU kernels, which then run in stream order on the simulated GPU's bytes.
//
// An operator that only writes in place is queued whole, and returns at once. Any other has to run before its results
// can be allocated: it waits for its stream, computes, and queues only the writing of those results. Like a real
// kernel, queued work keeps no tensor alive.

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/copy_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/DeviceGuard.h>
#include <cuda_runtime_api.h>
#include <torch/library.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "controls.hpp"

namespace {

using at::Tensor;
using c10::IValue;
using torch::jit::Stack;
using Change = std::function<Tensor(const Tensor&)>;

c10::Stream current_stream() {
  const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
  return cuda.getStream(cuda.getDevice());
}

/// An exception from `kernel` ends the process.
void launch(std::function<void()> kernel) {
  using Kernel = decltype(kernel);
  const auto run = [](void* queued) {
    const c10::InferenceMode unseen_by_autograd;
    (*std::unique_ptr<Kernel>(static_cast<Kernel*>(queued)))();
  };
  auto* const stream = static_cast<cudaStream_t>(current_stream().native_handle());
  const cudaError_t result = cudaLaunchHostFunc(stream, run, new Kernel(std::move(kernel)));
  TORCH_CHECK(result == cudaSuccess, "a simulated kernel's launch failed: ", cudaGetErrorString(result));
}

/// A CPU tensor over the same bytes. What is on the host already is copied, as a kernel's arguments are.
Tensor on_host(const Tensor& tensor) {
  if (!tensor.is_cuda()) return tensor.clone();
  void* const bytes = simulator_bytes_at(tensor.storage().data());
  const c10::Storage storage({}, tensor.storage().nbytes(), c10::DataPtr(bytes, at::kCPU));
  Tensor alias = at::empty({0}, tensor.scalar_type());
  alias.set_(storage, tensor.storage_offset(), tensor.sizes(), tensor.strides());
  alias._set_conj(tensor.is_conj());
  alias._set_neg(tensor.is_neg());
  return alias;
}

void write(const Tensor& to, const Tensor& from) {
  launch([to = on_host(to), from = on_host(from)] { to.copy_(from); });
}

/// `value` with `change` applied to the tensor that it is, or to those that it lists.
IValue mapped(const IValue& value, const Change& change) {
  if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
  if (!value.isList()) return value;
  c10::impl::GenericList list = value.toList().copy();
  for (std::size_t i = 0; i < list.size(); ++i) list.set(i, mapped(list.get(i), change));
  return list;
}

std::vector<Tensor> tensors_in(const Stack& values) {
  std::vector<Tensor> found;
  for (const IValue& value : values) mapped(value, [&](const Tensor& tensor) { return found.emplace_back(tensor); });
  return found;
}

bool is_written(const c10::Argument& argument) { return argument.alias_info() && argument.alias_info()->isWrite(); }

Stack with_tensors(const Stack& arguments, const Change& change) {
  Stack changed;
  for (const IValue& each : arguments) changed.push_back(each.isDevice() ? at::Device(at::kCPU) : mapped(each, change));
  return changed;
}

Tensor download(const Tensor& tensor) { return tensor.is_sparse() ? tensor.cpu() : on_host(tensor).clone(); }

Tensor upload(const Tensor& result) {
  if (result.is_sparse()) return result.to(at::kCUDA);
  Tensor uploaded = at::empty_like(result, at::kCUDA);
  write(uploaded, result);
  return uploaded;
}

/// Runs the operator on copies, and queues the writing of those that it changed. Its results are on the host.
Stack run_now(const c10::OperatorHandle& op, const Stack& arguments, const std::vector<std::size_t>& written) {
  current_stream().synchronize();
  const Stack copies = with_tensors(arguments, download);
  Stack results = copies;
  op.callBoxed(results);
  for (const std::size_t index : written) {
    const std::vector<Tensor> to = tensors_in({arguments[index]});
    const std::vector<Tensor> from = tensors_in({copies[index]});
    for (std::size_t i = 0; i < to.size(); ++i) {
      if (to[i].is_sparse()) {
        to[i].copy_(upload(from[i]));
      } else {
        write(to[i].resize_(from[i].sizes()), from[i]);
      }
    }
  }
  return results;
}

/// As with real kernels, only scalars and indices may come from elsewhere.
std::optional<c10::Device> device_of(const c10::FunctionSchema& schema, const Stack& arguments) {
  std::optional<c10::Device> device;
  const bool takes_indices = schema.name() == "aten::index" || schema.name() == "aten::_index_put_impl_";
  for (const Tensor& tensor : tensors_in(arguments)) {
    if (tensor.is_cpu() && (tensor.dim() == 0 || takes_indices)) continue;
    TORCH_CHECK(!device || *device == tensor.device(), schema.name(), " got tensors on ", *device, " and ",
                tensor.device());
    device = tensor.device();
  }
  for (const IValue& each : arguments) {
    if (each.isDevice()) device = each.toDevice();
  }
  return device;
}

void simulate(const c10::OperatorHandle& op, Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const Stack arguments = torch::jit::pop(*stack, schema.arguments().size());
  const c10::OptionalDeviceGuard guard(device_of(schema, arguments));
  std::vector<std::size_t> written;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!is_written(schema.arguments()[i])) continue;
    written.push_back(i);
    for (const Tensor& tensor : tensors_in({arguments[i]}))
      TORCH_CHECK(tensor.is_cuda(), schema.name(), " writes to the host");
  }

  // An empty `out=` is yet to be sized.
  const auto is_laid_out = [](const Tensor& each) { return !each.is_sparse() && each.numel() > 0; };
  const std::vector<Tensor> tensors = tensors_in(arguments);
  Stack results;
  if (std::all_of(schema.returns().begin(), schema.returns().end(), is_written) &&
      std::all_of(tensors.begin(), tensors.end(), is_laid_out)) {
    launch([op, aliases = with_tensors(arguments, on_host)]() mutable { op.callBoxed(aliases); });
  } else {
    results = run_now(op, arguments, written);
  }
  for (std::size_t i = 0; i < schema.returns().size(); ++i) {
    stack->push_back(is_written(schema.returns()[i]) ? arguments[written[i]] : mapped(results[i], upload));
  }
}

/// torch's own copy handles all that crosses between devices, and comes back here for its conversions.
Tensor& copy(Tensor& to, const Tensor& from, bool non_blocking) {
  if (to.device() != from.device() || from.is_sparse()) return at::native::copy_(to, from, non_blocking);
  const c10::DeviceGuard guard(to.device());
  write(to, from.expand(to.sizes()));
  return to;
}

/// Views and these operators launch no kernel, so torch's own versions stay.
bool launches_kernels(const c10::FunctionSchema& schema) {
  static const std::set<std::string> without{
      "aten::empty",     "aten::empty_strided",       "aten::resize_",       "aten::set_",
      "aten::is_set_to", "aten::_local_scalar_dense", "aten::record_stream", "aten::_efficientzerotensor"};
  const bool is_view = std::any_of(schema.returns().begin(), schema.returns().end(),
                                   [](const c10::Argument& each) { return each.alias_info() && !is_written(each); });
  return !is_view && !without.contains(schema.name());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("copy_", copy);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (!op || name.getNamespace() != "aten" || name.name == "aten::copy_" || !launches_kernels(op->schema())) continue;
    if (!op->hasKernelForDispatchKey(c10::DispatchKey::CUDA)) continue;
    library.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<simulate>());
  }
}

TORCH_LIBRARY_IMPL(aten, SparseCUDA, library) {
  for (const char* name : {"_coalesce", "add.out"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<simulate>());
  }
}

/// Stands for torch.cuda._sleep.
extern "C" void simulated_sleep(std::int64_t cycles) {
  launch([cycles] { std::this_thread::sleep_for(std::chrono::nanoseconds(cycles)); });
}
