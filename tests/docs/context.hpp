#pragma once

// What the manual's samples take for granted: headers, and the reader's own functions.

#include <array>
#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <towline/mpi.hpp>
#include <towline/towline.hpp>

void handle(const towline::Message& message);
void save(const std::vector<float>& weights);
void compute_gradient(const towline::Comm& team, std::vector<float>& gradient);
void apply_gradient(const std::vector<float>& gradient);
void run_layers(std::vector<float>& batch);
std::vector<std::string> exchange_addresses(const std::string& own);
