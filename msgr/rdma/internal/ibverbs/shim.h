// What Go calls: a stand-in for each of libibverbs's exports, and the
// operations that rdma-core's headers define inline.

#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "abi.h"

// Exports

#define POINTER(result, name, parameters, arguments) result(*name) parameters;
#define STAND_IN(result, name, parameters, arguments) \
	static inline result name parameters { return asyncmsgr_rdma.name arguments; }

extern struct exports {
	IBVERBS_FUNCTIONS(POINTER)
	// The library exports this for its drivers, so it may be missing. See post.
	int (*ibv_cmd_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
} asyncmsgr_rdma;

IBVERBS_FUNCTIONS(STAND_IN)

bool asyncmsgr_load_ibverbs(char *error, size_t size);

// Devices

// EXTENSION is the driver's function of that name, or NULL if it has none.
#define EXTENSION(c, name) ({ \
	struct verbs_context *v = (void *)((char *)(c) - offsetof(struct verbs_context, context)); \
	(c)->abi_compat == UINTPTR_MAX && v->sz >= sizeof *v - offsetof(struct verbs_context, name) ? v->name : NULL; \
})

static inline int query_device(struct ibv_context *c, struct ibv_device_attr_ex *attr) {
	__auto_type extended = EXTENSION(c, query_device_ex);
	if (extended && extended(c, NULL, attr, sizeof *attr) == 0)
		return 0;
	memset(attr, 0, sizeof *attr);
	return ibv_query_device(c, &attr->orig_attr);
}

static inline int query_port(struct ibv_context *c, uint8_t port, struct ibv_port_attr *attr) {
	return ibv_query_port(c, port, (struct _compat_ibv_port_attr *)attr);
}

// read_clock returns the card's ticks, or 0 if it cannot.
static inline uint64_t read_clock(struct ibv_context *c) {
	struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
	__auto_type query = EXTENSION(c, query_rt_values);
	if (!query || query(c, &values) || !(values.comp_mask & IBV_VALUES_MASK_RAW_CLOCK))
		return 0;
	return (uint64_t)values.raw_clock.tv_sec * 1000000000 + values.raw_clock.tv_nsec;
}

// Unlike ibv_reg_mr, this form drops relaxed ordering if the kernel would refuse it.
static inline struct ibv_mr *register_memory(struct ibv_pd *pd, uint64_t addr, size_t length, unsigned access) {
	return ibv_reg_mr_iova2(pd, (void *)addr, length, addr, access);
}

static inline int deregister(uintptr_t mr) { return ibv_dereg_mr((struct ibv_mr *)mr); }

// take_event gives the next event's type, and what it is about: a port's or a
// queue pair's number, or a queue's context. That can be read only until the
// event is acknowledged, for the object may then be destroyed.
static inline int take_event(struct ibv_context *c, unsigned *type, uint32_t *subject) {
	struct ibv_async_event event;
	if (ibv_get_async_event(c, &event))
		return -1;
	switch (*type = event.event_type) {
	case IBV_EVENT_CQ_ERR:
		*subject = ((struct ibv_cq *)event.element)->cq_context;
		break;
	case IBV_EVENT_SRQ_ERR:
		*subject = ((struct ibv_srq *)event.element)->srq_context;
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		*subject = ((struct ibv_qp *)event.element)->qp_num;
		break;
	default:
		*subject = (uint32_t)event.element;
	}
	ibv_ack_async_event(&event);
	return 0;
}

// Completion queues

static inline struct ibv_cq *create_cq(struct ibv_comp_channel *channel, int depth, uintptr_t id, int vector) {
	return ibv_create_cq(channel->context, depth, (void *)id, channel, vector);
}

static inline struct ibv_cq *create_timed_cq(struct ibv_comp_channel *channel, int depth, uintptr_t id, int vector) {
	struct ibv_cq_init_attr_ex attr = {
		.cqe = depth,
		.cq_context = id,
		.channel = channel,
		.comp_vector = vector,
		.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
	};
	__auto_type create = EXTENSION(channel->context, create_cq_ex);
	return create ? (struct ibv_cq *)create(channel->context, &attr) : NULL;
}

static inline int poll_cq(struct ibv_cq *cq, int max, struct ibv_wc *wc) {
	return cq->context->poll_cq(cq, max, wc);
}

// poll_timed_cq is poll_cq that also gives each completion's ticks.
static inline int poll_timed_cq(struct ibv_cq *plain, int max, struct ibv_wc *wc, uint64_t *ticks) {
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)plain;
	int n = 0, rc = cq->start_poll(cq, &(struct ibv_poll_cq_attr){0});
	if (rc)
		return rc == ENOENT ? 0 : -1;
	do {
		wc[n] = (struct ibv_wc){.wr_id = cq->wr_id, .status = cq->status, .qp_num = cq->read_qp_num(cq)};
		ticks[n] = 0;
		if (cq->status == IBV_WC_SUCCESS) {
			wc[n].opcode = cq->read_opcode(cq);
			wc[n].byte_len = cq->read_byte_len(cq);
			ticks[n] = cq->read_completion_ts(cq);
		}
	} while (++n < max && cq->next_poll(cq) == 0);
	cq->end_poll(cq);
	return n;
}

static inline int arm_cq(struct ibv_cq *cq) { return cq->context->req_notify_cq(cq, 0); }

static inline bool take_cq_event(struct ibv_comp_channel *channel) {
	struct ibv_cq *cq;
	void *id;
	if (ibv_get_cq_event(channel, &cq, &id))
		return false;
	ibv_ack_cq_events(cq, 1);
	return true;
}

// Posting

enum { MAX_BATCH = 64 };

// A request is a work request with no pointers, so that Go can build it in its
// own memory. Its segments are the next ones of an array that comes with it.
struct request {
	uint64_t id;
	uint64_t remote_addr;
	uint32_t rkey;
	uint16_t segments;
	uint8_t opcode;
	uint8_t flags;
};

// An outcome says how many requests were posted, and why not the next.
struct outcome {
	int posted;
	int error;
};

// post is ibv_post_send, and sets *bad to NULL if every request was queued.
//
// Soft-RoCE and Soft-iWARP queue the requests, and then tell the kernel with write(2),
// which it denies once the process has called setuid. The library can say the same
// with an ioctl, which has no such rule. A card's driver needs neither.
static inline int post(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad) {
	*bad = NULL;
	int error = qp->context->post_send(qp, list, bad);
	if (error && !*bad && errno == EACCES && asyncmsgr_rdma.ibv_cmd_post_send)
		return asyncmsgr_rdma.ibv_cmd_post_send(qp, NULL, bad);
	return error;
}

// post_sends posts 1 to MAX_BATCH requests. The address in an inline request's
// segment is an offset into inlined.
static inline struct outcome post_sends(struct ibv_qp *qp, const struct request *r, int n, struct ibv_sge *segment, const char *inlined) {
	struct ibv_send_wr list[MAX_BATCH], *bad;
	for (int i = 0; i < n; segment += r->segments, r++, i++) {
		if (r->flags & IBV_SEND_INLINE)
			segment->addr += (uintptr_t)inlined;
		list[i] = (struct ibv_send_wr){
			.wr_id = r->id,
			.next = i + 1 < n ? &list[i + 1] : NULL,
			.sg_list = segment,
			.num_sge = r->segments,
			.opcode = r->opcode,
			.send_flags = r->flags,
			.remote_addr = r->remote_addr,
			.rkey = r->rkey,
		};
	}
	// Soft-RoCE names no bad request if it queued them all and then failed to
	// tell the kernel. They count as posted, so that their memory is kept.
	int error = post(qp, list, &bad);
	return (struct outcome){error && bad ? bad - list : n, error};
}

// post_receives posts 1 to MAX_BATCH requests of one segment each, to srq if
// there is one and otherwise to qp.
static inline struct outcome post_receives(struct ibv_qp *qp, struct ibv_srq *srq, const struct request *r, int n, struct ibv_sge *segments) {
	struct ibv_recv_wr list[MAX_BATCH], *bad = NULL;
	for (int i = 0; i < n; i++)
		list[i] = (struct ibv_recv_wr){r[i].id, i + 1 < n ? &list[i + 1] : NULL, &segments[i], 1};
	int error = srq ? srq->context->post_srq_recv(srq, list, &bad) : qp->context->post_recv(qp, list, &bad);
	return (struct outcome){error && bad ? bad - list : n, error};
}

// Memory windows

static inline struct ibv_mw *alloc_window(struct ibv_pd *pd) {
	if (!pd->context->alloc_mw)
		return errno = EOPNOTSUPP, NULL;
	return pd->context->alloc_mw(pd, IBV_MW_TYPE_2);
}

static inline int free_window(struct ibv_mw *mw) { return mw->context->dealloc_mw(mw); }

static inline bool can_make_window(struct ibv_context *c) {
	struct ibv_pd *pd = ibv_alloc_pd(c);
	if (!pd)
		return false;
	struct ibv_mw *mw = alloc_window(pd);
	if (mw)
		free_window(mw);
	ibv_dealloc_pd(pd);
	return mw != NULL;
}

// bind_window opens a window to READs under the given key. The driver names the
// window by its old key, and leaves it to us to note the new one.
static inline int bind_window(struct ibv_qp *qp, uint64_t id, struct ibv_mw *mw, uint32_t key, uintptr_t mr, uint64_t addr, uint64_t length) {
	struct ibv_send_wr *bad, wr = {
		.wr_id = id,
		.opcode = IBV_WR_BIND_MW,
		.mw = mw,
		.mw_rkey = key,
		.mw_mr = (struct ibv_mr *)mr,
		.mw_addr = addr,
		.mw_length = length,
		.mw_access = IBV_ACCESS_REMOTE_READ,
	};
	int error = post(qp, &wr, &bad);
	if (!error)
		mw->rkey = key;
	return error;
}

static inline int invalidate_window(struct ibv_qp *qp, uint64_t id, struct ibv_mw *mw) {
	struct ibv_send_wr *bad, wr = {.wr_id = id, .opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED, .invalidate_rkey = mw->rkey};
	return post(qp, &wr, &bad);
}

// rdma_cm

#define CM_DEVICE "/dev/infiniband/rdma_cm"

static inline int open_cm(void) { return open(CM_DEVICE, O_RDWR | O_NONBLOCK | O_CLOEXEC); }

static inline bool write_command(int fd, const void *command, size_t length) {
	while (write(fd, command, length) < 0)
		if (errno != EINTR)
			return false;
	return true;
}
