// Usage: replay TARGET FILE...
//
// Feeds files to a target without a fuzzer, and prints those that are refused.
#include <iostream>
#include <span>

#include "base/file.h"
#include "tests/fuzz/targets.h"

int main(int argc, char** argv) {
  const amoeba::fuzz::Target target = amoeba::fuzz::TargetNamed(argv[1]);
  for (const char* path : std::span(argv, argc).subspan(2)) {
    if (!target(amoeba::ReadFile(path, 1 << 20).value())) {
      std::cout << path << '\n';
    }
  }
}
