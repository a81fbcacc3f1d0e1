#pragma once

#include <string>
#include <vector>

namespace bench {

struct Contest;

void overlap(const Contest& contest);
void idle(const Contest& contest);
void latency(const Contest& contest);
void rate(const Contest& contest);
void bandwidth(const Contest& contest);
void fairness(const Contest& contest);
void loopback(const Contest& contest);
void in_flight(const Contest& contest);
void out_of_place(const Contest& contest);
void value(const Contest& contest);
void buckets(const Contest& contest);
void chain(const Contest& contest);
void matching(const Contest& contest);
void scale(const Contest& contest);
void steady(const Contest& contest);

std::vector<std::string> collective_names();
void collective(const Contest& contest, const std::string& name);

// Only in a build with nvcc.
namespace device {

/// Makes a GPU current, or says why there is none.
bool select();

void overlap(const Contest& contest);
void bandwidth(const Contest& contest);
void all_reduce(const Contest& contest);
void submit(const Contest& contest);

}  // namespace device
}  // namespace bench
