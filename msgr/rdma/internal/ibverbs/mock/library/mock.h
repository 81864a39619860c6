// A stand-in for libibverbs and for the kernel's rdma_cm, built against the real
// headers. One lock guards all of it, and a request is carried out as it is posted.

#pragma once

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "controls.h"

#undef ibv_query_port

#define NEW(type, ...) ((type *)memcpy(malloc(sizeof(type)), &(type){__VA_ARGS__}, sizeof(type)))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

// LOCKED holds the lock until the end of the block.
#define LOCKED __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&mutex)
extern pthread_mutex_t mutex;
extern pthread_cond_t changed;
static inline void unlock(int *locked) { pthread_mutex_unlock(&mutex); }

extern struct traits driver;
extern struct counts counts;
extern bool removed, waits_ended;

// A made object counts until it is destroyed, which fails once its device has gone.
#define MADE(type, ...) (counts.objects++, NEW(type, __VA_ARGS__))
static inline int destroy(void *object) {
	free(object);
	counts.objects--;
	return removed ? EIO : 0;
}

// The library's own descriptors must not come back through its write and close.
static inline void signal_fd(int fd) { syscall(SYS_write, fd, &(uint64_t){1}, 8); }
static inline bool clear_fd(int fd) { return read(fd, &(uint64_t){0}, 8) > 0; }
static inline int close_fd(int fd) { return syscall(SYS_close, fd); }

// device.c

// The first device has 127.0.0.1, ::1 and an MTU of 4096, and the second 127.0.0.2
// and 1024.
enum { DEVICES = 2, GIDS = 6 };
static inline enum ibv_mtu mtu_of(int device) { return device == 0 ? IBV_MTU_4096 : IBV_MTU_1024; }
static inline uint64_t guid_of(int device) { return device + 1; }
int device_of(struct ibv_context *);
void report(struct ibv_context *, enum ibv_event_type, void *element);
void forget_reports(struct ibv_context *, void *element);

// memory.c

bool may_use(struct ibv_pd *, struct ibv_sge *, unsigned access);
bool may_read(struct ibv_qp *owner, uint32_t key, uint64_t addr, uint32_t length);
bool bind_window(struct ibv_qp *, uint32_t old_key, struct ibv_send_wr *);
bool invalidate_window(struct ibv_qp *, uint32_t key);
bool has_windows(struct ibv_qp *);
struct ibv_mw *alloc_mw(struct ibv_pd *, enum ibv_mw_type);
int dealloc_mw(struct ibv_mw *);

// cq.c

struct qp;
// Polling the completion frees that many places in the send queue.
void complete(struct ibv_cq *, struct qp *, struct ibv_wc, int places);
void forget_completions(struct ibv_cq *, struct qp *);
int poll_cq(struct ibv_cq *, int, struct ibv_wc *);
int req_notify_cq(struct ibv_cq *, int);
struct ibv_cq_ex *create_cq_ex(struct ibv_context *, struct ibv_cq_init_attr_ex *);

// qp.c and transfer.c

struct receives {
	struct receive { uint64_t id; struct ibv_sge into; } *ring;
	int depth, head, count;
};

struct srq {
	struct ibv_srq public;
	struct receives receives;
};

struct qp {
	struct ibv_qp public;
	struct ibv_qp_cap cap;
	struct ibv_qp_attr attr;
	struct receives own, *receives;
	struct request *first, **last; // posted, and not yet carried out
	int places;                    // taken in the send queue
	int unsignalled;               // carried out since the last completion
	bool must_hear_first;          // it accepted on iWARP, and has received nothing
};

enum { MAX_QPS = 1 << 14 };
extern struct qp *qps[MAX_QPS];
extern int qp_limit; // no queue pair has this number or a greater one

// A step takes a queue pair to the state that is its index.
extern const struct step {
	enum ibv_qp_state from;
	int mask;
} steps[];

void fail_qp(struct qp *, bool requested);
void flush(struct qp *);
void drop_requests(struct qp *);
void progress_all(void);
int post_send(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
int post_recv(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
int post_srq_recv(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);

// cm.c

void fail_over(void);
