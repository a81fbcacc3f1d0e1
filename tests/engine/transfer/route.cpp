#include "progress/transfer/route.hpp"

#include "engine/parts.hpp"

using namespace towline;

TEST_CASE("a transfer's route follows from its size, its memory and the other end's offer") {
  Parts parts;
  Config config{.eager_bytes = 100, .chunk_bytes = 1000};
  const Memory on_device{nullptr, reinterpret_cast<Device*>(&config)};  // Only its presence counts.
  Transfer& transfer = parts.admit_message(Kind::send).transfer;
  transfer.bytes = 100;

  SECTION("at the sender") {
    CHECK(sending_route(transfer, config, true) == Route::eager);
    CHECK(sending_route(transfer, config, false) == Route::chunks);
    ++transfer.bytes;
    CHECK(sending_route(transfer, config, true) == Route::chunks);
    transfer.from = on_device;
    CHECK(sending_route(transfer, config, true) == Route::staged);
    --transfer.bytes;
    CHECK(sending_route(transfer, config, true) == Route::staged);
    CHECK(sending_route(transfer, config, false) == Route::staged);
    transfer.request->gating.behind = &parts.make(Kind::all_reduce);
    CHECK(sending_route(transfer, config, true) == Route::undecided);
    transfer.request->gating.behind = nullptr;
    CHECK(sending_route(transfer, {.eager_bytes = 100, .chunk_bytes = 99}, true) == Route::staged);
    config.cuda_direct = true;
    CHECK(sending_route(transfer, config, true) == Route::direct);
  }
  SECTION("at the receiver") {
    const auto offered = [&](Offer offer) {
      const wire::Body body{.offer = offer};
      return receiving_route(transfer, config, &body);
    };
    CHECK(offered(Offer::not_yet) == Route::undecided);
    CHECK(offered(Offer::host) == Route::fetched);
    CHECK(offered(Offer::gpu) == Route::chunks);
    ++transfer.bytes;
    CHECK(offered(Offer::host) == Route::chunks);
    --transfer.bytes;
    transfer.to = on_device;
    CHECK(offered(Offer::gpu) == Route::staged);
    CHECK(offered(Offer::host) == Route::staged);
    config.cuda_direct = true;
    CHECK(offered(Offer::host) == Route::direct);
    transfer.kernel = kernel_for(Type::float32, Op::sum);
    CHECK(offered(Offer::host) == Route::staged);
  }
  SECTION("for a local copy") {
    CHECK(receiving_route(transfer, config, nullptr) == Route::eager);
    transfer.bytes = 1001;
    CHECK(receiving_route(transfer, config, nullptr) == Route::host_copy);
    transfer.to = on_device;
    CHECK(receiving_route(transfer, config, nullptr) == Route::staged_copy);
    transfer.from = on_device;
    CHECK(receiving_route(transfer, config, nullptr) == Route::device_copy);
  }
}
