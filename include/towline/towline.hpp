#pragma once

// The whole API, except for <towline/mpi.hpp>.

#include <towline/buffer.hpp>
#include <towline/comm.hpp>
#include <towline/config.hpp>
#include <towline/error.hpp>
#include <towline/future.hpp>
#include <towline/half.hpp>
#include <towline/join.hpp>
#include <towline/log.hpp>
#include <towline/message.hpp>
#include <towline/options.hpp>
#include <towline/promise.hpp>
#include <towline/runtime.hpp>
#include <towline/when.hpp>
