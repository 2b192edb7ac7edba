/* Memory, containers, text and threads. */
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "base/balance.h"
#include "base/dtype.h"
#include "base/map.h"
#include "base/team.h"
#include "base/text.h"
#include "support/expect.h"
#include "support/graph_files.h"

enum { ITEM_COUNT = 1000, MAX_WORKERS = 8, ROUND_COUNT = 200, CHILD_SECONDS = 60 };

static void test_watch(void) {
  memory_watch_begin(1);
  void *first = memory_allocate(0);
  void *second = memory_allocate(8);
  void *third = memory_allocate_aligned(1);
  memory_free(first);
  MemoryReport report = memory_watch_end();
  EXPECT(first && !second && third && (uintptr_t)third % MEMORY_LINE_BYTES == 0);
  EXPECT(report.requests == 3 && report.leaked_blocks == 1);
  memory_free(third);
  EXPECT(!memory_allocate(SIZE_MAX) && !memory_allocate_aligned(SIZE_MAX));
}

static void test_arena(void) {
  Arena arena = {0};
  unsigned char *blocks[ITEM_COUNT];
  size_t sizes[ITEM_COUNT];
  for (size_t i = 0; i < ITEM_COUNT; i++) {
    sizes[i] = i % 100 == 7 ? 100000 : i % 50;
    blocks[i] = arena_allocate(&arena, sizes[i], 1);
    EXPECT(blocks[i] && (uintptr_t)blocks[i] % 16 == 0);
    if (!blocks[i]) return;
    EXPECT(sizes[i] == 0 || (blocks[i][0] == 0 && blocks[i][sizes[i] - 1] == 0));
    memset(blocks[i], (unsigned char)i, sizes[i]);
  }
  for (size_t i = 0; i < ITEM_COUNT; i++) {
    EXPECT(sizes[i] == 0 || (blocks[i][0] == i % 256 && blocks[i][sizes[i] - 1] == i % 256));
  }
  EXPECT(!arena_allocate(&arena, SIZE_MAX / 2, 4));
  arena_release(&arena);
}

/* Whatever fails, the containers keep all that they took. */
static Status fill_containers(const void *context) {
  (void)context;
  ARRAY(uint64_t) array = {0};
  Map map = {0};
  uint64_t count = 0;
  while (count < ITEM_COUNT && ARRAY_PUSH(&array, count << 40) && map_put(&map, count << 40, count))
    count++;
  for (uint64_t i = 0; i < count; i++) {
    const uint64_t *found = map_find(&map, array.items[i]);
    EXPECT(found && *found == i);
  }
  EXPECT(map.count == count && !map_find(&map, 1));
  if (count == ITEM_COUNT)
    EXPECT(map_put(&map, 0, 7) && *map_find(&map, 0) == 7 && map.count == count);
  ARRAY_RELEASE(&array);
  map_release(&map);
  return count == ITEM_COUNT ? STATUS_OK : STATUS_NO_MEMORY;
}

static Status write_text(const void *context) {
  (void)context;
  Text text = {0};
  size_t length = 0;
  for (int width = 1; width < 300; width++) {
    text_append(&text, "%*d", width, 7);
    length += (size_t)width;
  }
  EXPECT(strlen(text_string(&text)) == text.length && text.failed == (text.length < length));
  Status status = text.failed ? STATUS_NO_MEMORY : STATUS_OK;
  text_release(&text);
  return status;
}

static void test_dtypes(void) {
  DType found = DTYPE_BOOL;
  for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++) {
    EXPECT(dtype_find(dtype_name(dtype), &found) && found == dtype);
  }
  EXPECT(!dtype_find("float", &found));
}

typedef struct Relay {
  int rounds[MAX_WORKERS];
  atomic_int mistakes, workers;
} Relay;

/* Worker 0 is sometimes late enough for the others to fall asleep. */
static void relay(const Worker *worker, void *context) {
  Relay *shared = context;
  shared->workers++;
  for (int round = 1; round <= ROUND_COUNT; round++) {
    if (worker->index == 0 && round % 50 == 0) usleep(20000);
    shared->rounds[worker->index] = round;
    team_barrier(worker);
    for (int other = 0; other < worker->count; other++)
      shared->mistakes += shared->rounds[other] != round;
    team_barrier(worker);
  }
}

static int run_relay(int threads) {
  Relay shared = {0};
  team_run(threads, relay, &shared);
  EXPECT(shared.mistakes == 0);
  return shared.workers;
}

static void test_team(void) {
  EXPECT(run_relay(1) == 1);
  EXPECT(run_relay(2) <= 2);
  EXPECT(run_relay(MAX_WORKERS) <= MAX_WORKERS);
  pid_t child = fork();
  if (child == 0) {
    alarm(CHILD_SECONDS);
    _exit(run_relay(2));
  }
  int status = 0;
  EXPECT(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 1);
}

/* One step of two workers, where the second takes `slowness` times as long for each task. */
static Span run_lap(Balance *balance, int64_t tasks, double slowness) {
  Span shares[2];
  for (int i = 0; i < 2; i++) {
    shares[i] = balance_take_share(&(Worker){i, 2, NULL, balance}, 2, tasks);
    balance_end_lap(balance, i);
    balance->laps[i].seconds = balance->laps[i].portion * (i ? slowness : 1) * 1e-3;
  }
  EXPECT(shares[0].begin == 0 && shares[0].end == shares[1].begin && shares[1].end == tasks);
  balance_update(balance, 0);
  return shares[0];
}

static int64_t settled_share(Balance *balance, double slowness) {
  for (int lap = 0; lap < 100; lap++) run_lap(balance, 100, slowness);
  return run_lap(balance, 100, slowness).end;
}

static void test_balance(void) {
  Balance balance = {0};
  balance_prepare(&balance, 2);
  EXPECT(settled_share(&balance, 1.5) == 60);
  EXPECT(balance_share(&(Worker){0, 2, NULL, &balance}, 2, 6).end == 3);
  EXPECT(settled_share(&balance, 1000) < 85);
  EXPECT(settled_share(&balance, 1) == 50);
  run_lap(&balance, 100, 1000); /* an interruption */
  EXPECT(run_lap(&balance, 100, 1).end < 56);
}

int main(void) {
  test_watch();
  test_arena();
  expect_survives_each_allocation("containers", fill_containers, NULL);
  expect_survives_each_allocation("text", write_text, NULL);
  test_dtypes();
  test_team();
  test_balance();
  return expect_summary();
}
