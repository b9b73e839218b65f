// Usage: slow_link GBITS MILLISECONDS
//
// Makes the Ethernet devices link0 and link1, prints a line, and carries frames
// between them at that rate and with that delay in each direction, until it is
// killed. Unlike netem, it works on kernels that were built without that.
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <deque>
#include <iostream>
#include <string>

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Frame {
  Clock::time_point due;
  std::string bytes;
};

// What one device has sent that the other has yet to get.
struct Wire {
  Clock::time_point free_at;
  std::deque<Frame> frames;
};

int OpenDevice(const std::string& name) {
  const int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  ifreq request = {};
  request.ifr_flags = IFF_TAP | IFF_NO_PI;
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  return device < 0 || ioctl(device, TUNSETIFF, &request) < 0 ? -1 : device;
}

Clock::duration Ticks(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(Seconds(seconds));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: slow_link GBITS MILLISECONDS\n";
    return 2;
  }
  const double byte_seconds = 8e-9 / std::stod(argv[1]);
  const Clock::duration delay = Ticks(std::stod(argv[2]) / 1e3);
  std::array devices = {pollfd{OpenDevice("link0"), POLLIN},
                        pollfd{OpenDevice("link1"), POLLIN}};
  if (devices[0].fd < 0 || devices[1].fd < 0) {
    std::perror("slow_link: cannot make a TAP device");
    return 1;
  }
  prctl(PR_SET_TIMERSLACK, 1);
  std::cout << "up\n" << std::flush;

  std::array<Wire, 2> wires;
  for (std::array<char, 65536> buffer;;) {
    Clock::time_point next = Clock::now() + std::chrono::seconds(1);
    for (int from = 0; from < 2; ++from) {
      auto& [free_at, frames] = wires[from];
      for (ssize_t size = 0;
           (size = read(devices[from].fd, buffer.data(), buffer.size())) > 0;) {
        free_at = std::max(free_at, Clock::now()) +
                  Ticks(static_cast<double>(size) * byte_seconds);
        frames.push_back({free_at + delay, std::string(buffer.data(), size)});
      }
      for (; !frames.empty() && frames.front().due <= Clock::now();
           frames.pop_front()) {
        const std::string& bytes = frames.front().bytes;
        // A device that is down loses the frame.
        [[maybe_unused]] const ssize_t written =
            write(devices[1 - from].fd, bytes.data(), bytes.size());
      }
      if (!frames.empty()) next = std::min(next, frames.front().due);
    }
    const auto wait = std::clamp<std::chrono::nanoseconds>(
        next - Clock::now(), {}, std::chrono::milliseconds(999));
    const timespec timeout = {0, wait.count()};
    ppoll(devices.data(), devices.size(), &timeout, nullptr);
  }
}
