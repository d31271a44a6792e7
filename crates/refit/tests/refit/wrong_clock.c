// Preloaded, this adds the seconds in the file $CLOCK_ERROR to the wall clock.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  int result = syscall(SYS_clock_gettime, clock, time);
  if (clock == CLOCK_REALTIME) {
    int64_t error = 0;
    int file = open(getenv("CLOCK_ERROR"), O_RDONLY | O_CLOEXEC);
    if (read(file, &error, sizeof error) == sizeof error) time->tv_sec += error;
    close(file);
  }
  return result;
}
