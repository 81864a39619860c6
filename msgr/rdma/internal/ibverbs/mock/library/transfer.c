// Work requests, from their posting to their completion.

#include "mock.h"

enum { MAX_SEGMENTS = 32, MAX_INLINE = 1024 };

// WAIT is the outcome of a request that a card would try again.
enum { WAIT = -1 };

struct request {
	struct request *next;
	struct ibv_send_wr wr;
	struct ibv_sge segments[MAX_SEGMENTS];
	char inlined[MAX_INLINE];
	uint32_t length;
	uint32_t window_key; // as it was when a bind was posted
};

static int waiting; // requests, of all queue pairs

static int refusal(int error) { return driver.negative_errors ? -error : error; }

static struct receive take_receive(struct receives *r) {
	struct receive first = r->ring[r->head];
	r->head = (r->head + 1) % r->depth, r->count--;
	return first;
}

static void drop_request(struct qp *qp) {
	struct request *r = qp->first;
	if (!(qp->first = r->next))
		qp->last = &qp->first;
	free(r);
	waiting--;
}

void drop_requests(struct qp *qp) {
	while (qp->first)
		drop_request(qp);
}

// finish ends the oldest request. As on mlx5, its place is free only once its own
// completion or a later one has been polled.
static void finish(struct qp *qp, enum ibv_wc_status status) {
	static const enum ibv_wc_opcode opcodes[] = {
		[IBV_WR_SEND] = IBV_WC_SEND, [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ, [IBV_WR_BIND_MW] = IBV_WC_BIND_MW, [IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
	};
	struct ibv_send_wr *wr = &qp->first->wr;
	qp->unsignalled++;
	if (status != IBV_WC_SUCCESS || wr->send_flags & IBV_SEND_SIGNALED) {
		complete(qp->public.send_cq, qp, (struct ibv_wc){.wr_id = wr->wr_id, .status = status, .opcode = opcodes[wr->opcode]}, qp->unsignalled);
		qp->unsignalled = 0;
	}
	drop_request(qp);
}

void flush(struct qp *qp) {
	while (qp->first)
		finish(qp, IBV_WC_WR_FLUSH_ERR);
	while (qp->own.count)
		complete(qp->public.recv_cq, qp, (struct ibv_wc){.wr_id = take_receive(&qp->own).id, .status = IBV_WC_WR_FLUSH_ERR}, 0);
}

// reject fails the queue pair that a bad request has reached.
static int reject(struct qp *peer, enum ibv_event_type event, enum ibv_wc_status status) {
	report(peer->public.context, event, peer);
	fail_qp(peer, false);
	return status;
}

// Packets are cut to the sender's path MTU, and the receiver takes no other size.
static bool packets_fit(struct qp *qp, struct qp *peer, uint32_t length) {
	enum ibv_mtu ours = qp->attr.path_mtu, theirs = peer->attr.path_mtu;
	enum ibv_mtu narrowest = MIN(mtu_of(device_of(qp->public.context)), mtu_of(device_of(peer->public.context)));
	return driver.fabric == IWARP || (ours == theirs && ours <= narrowest) || length <= 128 << MIN(narrowest, MIN(ours, theirs));
}

static int send_to(struct qp *qp, struct qp *peer, struct request *r) {
	for (int i = 0; i < r->wr.num_sge; i++)
		if (!(r->wr.send_flags & IBV_SEND_INLINE) && !may_use(qp->public.pd, &r->segments[i], 0))
			return IBV_WC_LOC_PROT_ERR;
	if (!peer->receives->count)
		return driver.fabric == IWARP ? reject(peer, IBV_EVENT_QP_FATAL, IBV_WC_REM_OP_ERR) : WAIT;

	struct receive receive = take_receive(peer->receives);
	struct ibv_wc wc = {.wr_id = receive.id, .opcode = IBV_WC_RECV, .byte_len = r->length};
	if (r->length > receive.into.length)
		wc.status = IBV_WC_LOC_LEN_ERR;
	else if (!may_use(peer->public.pd, &receive.into, IBV_ACCESS_LOCAL_WRITE))
		wc.status = IBV_WC_LOC_PROT_ERR;
	char *to = (char *)receive.into.addr;
	for (int i = 0; i < r->wr.num_sge && wc.status == IBV_WC_SUCCESS; i++)
		to = mempcpy(to, (void *)r->segments[i].addr, r->segments[i].length);
	complete(peer->public.recv_cq, peer, wc, 0);
	peer->must_hear_first = false;
	return wc.status == IBV_WC_SUCCESS ? IBV_WC_SUCCESS : reject(peer, IBV_EVENT_QP_REQ_ERR, IBV_WC_REM_INV_REQ_ERR);
}

static int read_from(struct qp *qp, struct qp *peer, struct request *r) {
	uint64_t from = r->wr.wr.rdma.remote_addr;
	if (!qp->attr.max_rd_atomic)
		return IBV_WC_LOC_QP_OP_ERR;
	if (qp->attr.max_rd_atomic > peer->attr.max_dest_rd_atomic)
		return reject(peer, IBV_EVENT_QP_REQ_ERR, IBV_WC_REM_INV_REQ_ERR);
	if (!(peer->attr.qp_access_flags & IBV_ACCESS_REMOTE_READ) || !may_read(&peer->public, r->wr.wr.rdma.rkey, from, r->length))
		return reject(peer, IBV_EVENT_QP_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR);
	if (!may_use(qp->public.pd, &r->segments[0], driver.fabric == IWARP ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_LOCAL_WRITE))
		return IBV_WC_LOC_PROT_ERR;
	memcpy((void *)r->segments[0].addr, (void *)from, r->length);
	return IBV_WC_SUCCESS;
}

// A peer that has gone is given up on at once, where a card would take seconds.
static int carry_out(struct qp *qp, struct request *r) {
	if (r->wr.opcode == IBV_WR_BIND_MW)
		return bind_window(&qp->public, r->window_key, &r->wr) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
	if (r->wr.opcode == IBV_WR_LOCAL_INV)
		return invalidate_window(&qp->public, r->wr.invalidate_rkey) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;

	struct qp *peer = qps[qp->attr.dest_qp_num % MAX_QPS];
	if (!peer || peer->public.state == IBV_QPS_ERR)
		return IBV_WC_RETRY_EXC_ERR;
	if (peer->public.state < IBV_QPS_RTR || qp->must_hear_first)
		return WAIT;
	if (driver.overlooks_first_send && peer->must_hear_first && !r->next)
		return WAIT;
	if (peer->attr.dest_qp_num != qp->public.qp_num || !packets_fit(qp, peer, r->length))
		return IBV_WC_RETRY_EXC_ERR;
	return r->wr.opcode == IBV_WR_SEND ? send_to(qp, peer, r) : read_from(qp, peer, r);
}

void progress_all(void) {
	for (bool moved = true; moved && waiting;) {
		moved = false;
		for (int i = qp_limit - 1, status; i > 0 && waiting; i--)
			for (struct qp *qp = qps[i]; qp && qp->first && (status = carry_out(qp, qp->first)) != WAIT; moved = true) {
				finish(qp, status);
				if (status != IBV_WC_SUCCESS)
					fail_qp(qp, false);
			}
	}
}

static int queue_send(struct qp *qp, struct ibv_send_wr *wr) {
	bool failed = qp->public.state == IBV_QPS_ERR;
	if (failed ? driver.no_posts_after_error : qp->public.state != IBV_QPS_RTS)
		return EINVAL;
	if (qp->places == qp->cap.max_send_wr)
		return ENOMEM;
	uint32_t length = 0;
	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	if (wr->num_sge > qp->cap.max_send_sge || (wr->send_flags & IBV_SEND_INLINE && length > qp->cap.max_inline_data))
		return EINVAL;

	struct request *r = NEW(struct request, .wr = *wr, .length = length);
	char *inlined = r->inlined;
	for (int i = 0; i < wr->num_sge; i++) {
		r->segments[i] = wr->sg_list[i];
		if (wr->send_flags & IBV_SEND_INLINE) {
			r->segments[i].addr = (uintptr_t)inlined;
			inlined = mempcpy(inlined, (void *)wr->sg_list[i].addr, wr->sg_list[i].length);
		}
	}
	if (wr->opcode == IBV_WR_BIND_MW)
		r->window_key = wr->bind_mw.mw->rkey, r->wr.wr.rdma.rkey = wr->bind_mw.bind_info.mr->lkey;
	*qp->last = r, qp->last = &r->next;
	qp->places++, waiting++;
	return 0;
}

int post_send(struct ibv_qp *public, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
	LOCKED;
	int error = 0;
	while (wr && !(error = queue_send((struct qp *)public, wr)))
		wr = wr->next;
	*bad = wr;
	if (public->state == IBV_QPS_ERR)
		flush((struct qp *)public);
	progress_all();
	return refusal(error);
}

static int queue_receives(struct receives *r, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
	for (; wr && r->count < r->depth; wr = wr->next)
		r->ring[(r->head + r->count++) % r->depth] = (struct receive){wr->wr_id, wr->sg_list[0]};
	*bad = wr;
	progress_all();
	return wr ? refusal(ENOMEM) : 0;
}

int post_recv(struct ibv_qp *public, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
	LOCKED;
	if (public->state == IBV_QPS_RESET || (public->state == IBV_QPS_ERR && driver.no_posts_after_error))
		return *bad = wr, refusal(EINVAL);
	int error = queue_receives(&((struct qp *)public)->own, wr, bad);
	if (public->state == IBV_QPS_ERR)
		flush((struct qp *)public);
	return error;
}

int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
	LOCKED;
	return queue_receives(&((struct srq *)srq)->receives, wr, bad);
}
