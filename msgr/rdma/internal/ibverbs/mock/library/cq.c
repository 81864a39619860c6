// Completion queues and their channels.

#include "mock.h"

struct entry {
	struct ibv_wc wc;
	struct qp *qp;
	int places;
};

struct cq {
	struct ibv_cq_ex public;
	struct entry *ring;
	int head, count;
	bool armed, overrun, polling;
	struct ibv_wc current; // between start_poll and end_poll
};

struct channel {
	struct ibv_comp_channel public;
	struct ibv_cq *cq;
};

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *c) {
	LOCKED;
	int fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	return fd < 0 ? NULL : &MADE(struct channel, .public = {.context = c, .fd = fd})->public;
}

// After a removal the library refuses, and keeps the channel and its descriptor.
int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
	LOCKED;
	if (removed)
		return counts.objects--, EBUSY;
	close_fd(channel->fd);
	return destroy(channel);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *c, int depth, void *user, struct ibv_comp_channel *channel, int vector) {
	LOCKED;
	if (depth < 1 || depth > driver.max_cq_depth || vector >= c->num_comp_vectors)
		return errno = EINVAL, NULL;
	struct cq *cq = MADE(struct cq, .public = {.context = c, .channel = channel, .cq_context = user, .cqe = depth},
		.ring = calloc(depth, sizeof(struct entry)));
	return ((struct channel *)channel)->cq = (struct ibv_cq *)cq;
}

int ibv_destroy_cq(struct ibv_cq *cq) {
	LOCKED;
	for (int i = 0; i < qp_limit; i++)
		if (qps[i] && qps[i]->public.send_cq == cq)
			return EBUSY;
	forget_reports(cq->context, cq);
	free(((struct cq *)cq)->ring);
	return destroy(cq);
}

static struct entry *entry_at(struct cq *cq, int i) { return &cq->ring[(cq->head + i) % cq->public.cqe]; }

void complete(struct ibv_cq *public, struct qp *qp, struct ibv_wc wc, int places) {
	struct cq *cq = (struct cq *)public;
	if (cq->count == public->cqe) {
		if (!cq->overrun)
			report(public->context, IBV_EVENT_CQ_ERR, cq);
		cq->overrun = true;
		return;
	}
	wc.qp_num = qp->public.qp_num;
	if (wc.status != IBV_WC_SUCCESS)
		wc.opcode = wc.byte_len = -1; // They mean nothing now.
	*entry_at(cq, cq->count++) = (struct entry){wc, qp, places};
	if (cq->armed)
		signal_fd(public->channel->fd);
	cq->armed = false;
}

void forget_completions(struct ibv_cq *public, struct qp *qp) {
	struct cq *cq = (struct cq *)public;
	int kept = 0;
	for (int i = 0; i < cq->count; i++)
		if (entry_at(cq, i)->qp != qp)
			*entry_at(cq, kept++) = *entry_at(cq, i);
	cq->count = kept;
}

int poll_cq(struct ibv_cq *public, int max, struct ibv_wc *wc) {
	LOCKED;
	struct cq *cq = (struct cq *)public;
	int n = 0;
	for (; n < max && cq->count > 0; n++) {
		struct entry *e = entry_at(cq, 0);
		wc[n] = e->wc, e->qp->places -= e->places;
		cq->head = (cq->head + 1) % public->cqe, cq->count--;
	}
	return n;
}

int req_notify_cq(struct ibv_cq *cq, int solicited_only) {
	LOCKED;
	((struct cq *)cq)->armed = true;
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **user) {
	*cq = ((struct channel *)channel)->cq, *user = (*cq)->cq_context;
	return clear_fd(channel->fd) ? 0 : -1;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned n) {}

// Timed queues. A completion's time is a microsecond for each unit of its id.

static struct ibv_wc *current(struct ibv_cq_ex *cq) { return &((struct cq *)cq)->current; }

static int next_poll(struct ibv_cq_ex *cq) {
	if (!poll_cq((struct ibv_cq *)cq, 1, current(cq)))
		return ENOENT;
	cq->wr_id = current(cq)->wr_id, cq->status = current(cq)->status;
	return 0;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr) {
	if (((struct cq *)cq)->polling)
		abort();
	int error = next_poll(cq);
	((struct cq *)cq)->polling = !error;
	return error;
}

static void end_poll(struct ibv_cq_ex *cq) {
	if (!((struct cq *)cq)->polling)
		abort();
	((struct cq *)cq)->polling = false;
}

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq) { return current(cq)->opcode; }
static uint32_t read_byte_len(struct ibv_cq_ex *cq) { return current(cq)->byte_len; }
static uint32_t read_qp_num(struct ibv_cq_ex *cq) { return current(cq)->qp_num; }
static uint64_t read_completion_ts(struct ibv_cq_ex *cq) { return 250 * cq->wr_id; }

struct ibv_cq_ex *create_cq_ex(struct ibv_context *c, struct ibv_cq_init_attr_ex *attr) {
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)ibv_create_cq(c, attr->cqe, attr->cq_context, attr->channel, attr->comp_vector);
	if (cq) {
		cq->start_poll = start_poll, cq->next_poll = next_poll, cq->end_poll = end_poll;
		cq->read_opcode = read_opcode, cq->read_byte_len = read_byte_len, cq->read_qp_num = read_qp_num;
		cq->read_completion_ts = attr->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP ? read_completion_ts : NULL;
	}
	return cq;
}
