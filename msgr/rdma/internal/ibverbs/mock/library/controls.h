// What a test and the mock library tell each other.

#pragma once

#include <stdbool.h>

enum fabric { ROCE, INFINIBAND, IWARP };
enum drained { DRAINED_ALWAYS, DRAINED_ON_REQUEST, DRAINED_NEVER };

// These are the fields of drivers.Profile, and of Host in mock.go.
struct traits {
	enum fabric fabric;
	int vendor;
	const char *sysfs; // a directory that names the driver
	int max_segments, max_inline, max_depth, max_cq_depth, max_srq_depth, max_reads_in, max_reads_out;
	bool claims_windows, windows, claims_clock, clock, no_srq_in_library;
	int lid;
	bool global_paths_only;
	int refusal;
	bool clamps_depth, negative_errors, no_posts_after_error;
	enum drained drained;
	bool loses_read_depth;

	bool dropped_root, old_kernel, no_extensions, unreliable, overlooks_first_send;
};

// These are the fields of Counts in mock.go.
struct counts {
	int objects, queries, registrations, relaxed, waiting, partition;
};

enum incident { FAIL_OVER, CHANGE_GIDS, REMOVE_DEVICES, END_WAITS };
