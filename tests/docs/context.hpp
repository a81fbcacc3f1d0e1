#pragma once

// What the manual's samples take for granted: headers, and the reader's own functions.

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <towline/towline.hpp>

using namespace std::chrono_literals;
using cudaStream_t = CUstream_st*;

void handle(const towline::Message& message);
void save(const std::vector<float>& weights);
void train(const towline::Comm& world);
void launch_backward(float* gradient, cudaStream_t stream);
void launch_other_work(cudaStream_t stream);
void launch_update(const float* gradient, cudaStream_t stream);
std::vector<std::string> exchange_addresses(const std::string& own);
void compute_gradient(const towline::Comm& team, int step, std::vector<float>& gradient);
void apply(const std::vector<float>& gradient);
