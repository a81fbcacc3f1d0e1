#include "staging.hpp"

#include <utility>

#include <c10/core/impl/VirtualGuardImpl.h>

#include "errors.hpp"

namespace towline::pytorch {
namespace {

bool usable_as_is(const at::Tensor& tensor, at::ScalarType dtype) {
  return tensor.scalar_type() == dtype && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

/// torch has no kernel that copies its sub-byte and `bits` types, so they pass as integers.
void assign(const at::Tensor& to, const at::Tensor& from) {
  const bool as_integers = to.scalar_type() == from.scalar_type() && moves_as_bytes(to.scalar_type());
  if (!as_integers || to.element_size() > 2) {
    to.copy_(from);
    return;
  }
  const at::ScalarType integer = to.element_size() == 1 ? at::kByte : at::kShort;
  to.view(integer).copy_(from.view(integer));
}

/// Calls `function(tensor, its slice of flat)` for each tensor.
template <class F>
void for_each_slice(const Tensors& tensors, const at::Tensor& flat, F function) {
  std::int64_t offset = 0;
  for (const at::Tensor& tensor : tensors) {
    function(tensor, flat.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
    offset += tensor.numel();
  }
}

}  // namespace

void Staging::admit(const at::Tensor& tensor) {
  const c10::Device device = tensor.device();
  if (!device.is_cpu() && !device.is_cuda()) refuse("a tensor is on ", device, ", and not on a CPU or CUDA device");
  if (device_ && *device_ != device) refuse("there are tensors on both ", *device_, " and ", device);
  device_ = device;
  if (device.is_cuda()) plan.gpu = device;
}

void Staging::admit_dense(const at::Tensor& tensor) {
  admit(tensor);
  require_dense(tensor);
  // Even if it is copied: on a GPU, the copy is only queued.
  plan.held.push_back(tensor);
}

void Staging::admit_input(const at::Tensor& tensor, bool staged) {
  admit_dense(tensor);
  note({.region = Region(tensor), .writes = false, .staged = staged});
}

void Staging::admit_output(const at::Tensor& tensor, bool staged) {
  admit_dense(tensor);
  require_writable(tensor);
  // A copy-on-write tensor gets memory of its own.
  tensor.mutable_data_ptr();
  note({.region = Region(tensor), .writes = true, .staged = staged});
  plan.results.push_back(tensor);
}

void Staging::note(Access access) {
  if (!access.region.empty()) plan.accesses.push_back(std::move(access));
}

void Staging::fill(const at::Tensor& dense, const at::Tensor& tensor, const at::Tensor& factor) {
  if (factor.defined()) {
    plan.held.push_back(factor);
    note({.region = Region(factor), .writes = false, .staged = true});
  }
  copies_.emplace_back([dense, tensor, factor] {
    if (!dense.is_same(tensor)) assign(dense, tensor);
    if (factor.defined()) dense.mul_(factor);
  });
}

at::Tensor Staging::allocate(at::IntArrayRef sizes, const at::Tensor& like, at::ScalarType dtype) {
  return plan.held.emplace_back(at::empty(sizes, like.options().dtype(dtype)));
}

at::Tensor Staging::read(const at::Tensor& tensor) {
  require_dense(tensor);
  const bool staged = !usable_as_is(tensor, tensor.scalar_type());
  admit_input(tensor, staged);
  if (!staged) return tensor;
  at::Tensor dense = allocate(tensor.sizes(), tensor, tensor.scalar_type());
  fill(dense, tensor);
  return dense;
}

at::Tensor Staging::read(const at::Tensor& tensor, const Reduction& reduction) {
  if (!reduction.factor.defined() && reduction.dtype == tensor.scalar_type()) return read(tensor);
  admit_input(tensor, /*staged=*/true);
  at::Tensor dense = allocate(tensor.sizes(), tensor, reduction.dtype);
  fill(dense, tensor, reduction.factor);
  return dense;
}

at::Tensor Staging::write(const at::Tensor& tensor, at::ScalarType dtype) {
  require_dense(tensor);
  if (!usable_as_is(tensor, dtype)) return write_copy(tensor, dtype);
  admit_output(tensor, /*staged=*/false);
  return tensor;
}

at::Tensor Staging::write_copy(const at::Tensor& tensor, at::ScalarType dtype) {
  admit_output(tensor, /*staged=*/true);
  at::Tensor dense = allocate(tensor.sizes(), tensor, dtype);
  plan.finishes.emplace_back([tensor, dense] { assign(tensor, dense); });
  return dense;
}

at::Tensor Staging::update(const at::Tensor& tensor, const Reduction& reduction) {
  at::Tensor dense = write(tensor, reduction.dtype);
  if (dense.is_same(tensor) && !reduction.factor.defined()) return dense;
  // Even a tensor that the library takes as it is gets scaled by us.
  if (dense.is_same(tensor)) note({.region = Region(tensor), .writes = true, .staged = true});
  fill(dense, tensor, reduction.factor);
  return dense;
}

at::Tensor Staging::update(const at::Tensor& output, const at::Tensor& input, const Reduction& reduction) {
  at::Tensor dense = write_copy(output, reduction.dtype);
  admit_input(input, /*staged=*/true);
  fill(dense.view(input.sizes()), input, reduction.factor);
  return dense;
}

at::Tensor Staging::allocate_for(const Tensors& tensors) {
  std::int64_t count = 0;
  for (const at::Tensor& tensor : tensors) {
    require_same_dtype(tensors.front(), tensor);
    count += tensor.numel();
  }
  return allocate({count}, tensors.front(), tensors.front().scalar_type());
}

at::Tensor Staging::read_all(const Tensors& tensors) {
  for (const at::Tensor& tensor : tensors) admit_input(tensor, /*staged=*/true);
  at::Tensor flat = allocate_for(tensors);
  copies_.emplace_back([tensors, flat] {
    for_each_slice(tensors, flat, [](const at::Tensor& tensor, const at::Tensor& slice) { assign(slice, tensor); });
  });
  return flat;
}

at::Tensor Staging::write_all(const Tensors& tensors) {
  for (const at::Tensor& tensor : tensors) admit_output(tensor, /*staged=*/true);
  at::Tensor flat = allocate_for(tensors);
  plan.finishes.emplace_back([tensors, flat] { for_each_slice(tensors, flat, assign); });
  return flat;
}

void Staging::update_sparse(const at::Tensor& tensor, Gate::Step pack) {
  admit(tensor);
  const Access handle{.region = Region::of_handle(tensor), .writes = true, .staged = true};
  note(handle);
  // An earlier call on this tensor may be replacing its entries at this moment.
  if (blockers({&handle, 1}).empty()) {
    for (const at::Tensor& piece : {tensor._indices(), tensor._values()}) admit_input(piece, /*staged=*/true);
  }
  plan.results.push_back(tensor);
  copies_.push_back(std::move(pack));
}

Hazards::Operations Staging::blockers(std::span<const Access> accesses) {
  Hazards::Operations earlier = hazards_.conflicts(accesses, collective_);
  std::erase_if(earlier, [](const Operation::Pointer& each) { return each->released_tensors(); });
  return earlier;
}

std::unique_ptr<Gate> Staging::copy_or_defer() {
  Hazards::Operations earlier = blockers(std::span(plan.accesses).subspan(checked_accesses_));
  checked_accesses_ = plan.accesses.size();
  std::vector<Gate::Step> copies = std::exchange(copies_, {});
  if (!earlier.empty()) return std::make_unique<Gate>(std::move(earlier), std::move(copies), plan.gpu);
  for (const Gate::Step& copy : copies) copy();
  return nullptr;
}

Future<void> Staging::submit_part(at::ScalarType dtype, c10::function_ref<Future<void>(const Options&)> submit) {
  std::unique_ptr<Gate> gate = copy_or_defer();
  if (gate) opened_ = gate->opened();
  plan.parts.push_back(submit(options(dtype)));
  // The gate of a part that the library refuses is dropped, and copies nothing.
  if (gate) {
    plan.awaited.push_back(opened_);
    gates_.push_back(std::move(gate));
  }
  return plan.parts.back();
}

void Staging::after_copies(Gate::Step step) {
  if (gates_.empty()) {
    step();
  } else {
    gates_.back()->append(std::move(step));
  }
}

Plan Staging::finish() {
  for (std::unique_ptr<Gate>& gate : gates_) Gate::arm(std::move(gate));
  return std::move(plan);
}

Options Staging::options(at::ScalarType dtype) const {
  Options options{.timeout = timeout_};
  if (opened_.valid()) options.follows = opened_;
  // The library compares the types that it knows. The label has it compare the rest.
  if (moves_as_bytes(dtype)) options.label = c10::toString(dtype);
  if (plan.gpu) {
    const c10::Stream current = c10::impl::VirtualGuardImpl(plan.gpu->type()).getStream(*plan.gpu);
    options.after = static_cast<CUstream_st*>(current.native_handle());
  }
  return options;
}

}  // namespace towline::pytorch
