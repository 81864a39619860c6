// Queue pairs and shared receive queues: their making, and their states.

#include "mock.h"

struct qp *qps[MAX_QPS];
int qp_limit;

static struct receives new_receives(int depth) { return (struct receives){calloc(depth, sizeof(struct receive)), depth}; }

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init) {
	LOCKED;
	if (driver.no_srq_in_library)
		return errno = EOPNOTSUPP, NULL;
	if (init->attr.max_wr > driver.max_srq_depth)
		return errno = EINVAL, NULL;
	return &MADE(struct srq, {.context = pd->context, .srq_context = init->srq_context, .pd = pd}, new_receives(init->attr.max_wr))->public;
}

int ibv_destroy_srq(struct ibv_srq *srq) {
	LOCKED;
	for (int i = 0; i < qp_limit; i++)
		if (qps[i] && qps[i]->public.srq == srq)
			return EBUSY;
	free(((struct srq *)srq)->receives.ring);
	return destroy(srq);
}

// Numbers come round again only after a while, as a card's do.
static int new_qp_number(void) {
	static int last;
	do
		last = last % (MAX_QPS - 1) + 1;
	while (qps[last]);
	if (last >= qp_limit)
		qp_limit = last + 1;
	return last;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
	LOCKED;
	struct ibv_qp_cap *cap = &init->cap;
	if (driver.unreliable)
		return errno = EOPNOTSUPP, NULL;
	if (driver.clamps_depth)
		cap->max_send_wr = MIN(cap->max_send_wr, driver.max_depth), cap->max_recv_wr = MIN(cap->max_recv_wr, driver.max_depth);
	if (cap->max_inline_data > driver.max_inline || cap->max_send_sge > driver.max_segments ||
		cap->max_send_wr > driver.max_depth || cap->max_recv_wr > driver.max_depth) {
		if (driver.refusal)
			errno = driver.refusal;
		return NULL;
	}

	struct qp *qp = MADE(struct qp, .cap = *cap, .own = new_receives(cap->max_recv_wr), .public = {
		.context = pd->context, .pd = pd, .send_cq = init->send_cq, .recv_cq = init->recv_cq, .srq = init->srq,
		.qp_num = new_qp_number(), .state = IBV_QPS_RESET,
	});
	qp->last = &qp->first;
	qp->receives = init->srq ? &((struct srq *)init->srq)->receives : &qp->own;
	return &(qps[qp->public.qp_num] = qp)->public;
}

int ibv_destroy_qp(struct ibv_qp *public) {
	LOCKED;
	struct qp *qp = (struct qp *)public;
	if (has_windows(public))
		return EBUSY;
	qps[public->qp_num] = NULL;
	drop_requests(qp);
	forget_completions(public->send_cq, qp);
	progress_all();
	forget_reports(public->context, qp);
	free(qp->own.ring);
	return destroy(qp);
}

void fail_qp(struct qp *qp, bool requested) {
	if (qp->public.state == IBV_QPS_ERR)
		return;
	qp->public.state = IBV_QPS_ERR;
	flush(qp);
	if (qp->public.srq && (driver.drained == DRAINED_ALWAYS || (driver.drained == DRAINED_ON_REQUEST && requested)))
		report(qp->public.context, IBV_EVENT_QP_LAST_WQE_REACHED, qp);
}

// What each step needs and allows, from ibv_modify_qp(3).
const struct step steps[] = {
	[IBV_QPS_INIT] = {IBV_QPS_RESET, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
	[IBV_QPS_RTR] = {IBV_QPS_INIT, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
	[IBV_QPS_RTS] = {IBV_QPS_RTR, IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT},
};

static bool is_path(struct ibv_ah_attr *path) {
	if (driver.fabric == INFINIBAND && path->dlid != driver.lid)
		return false;
	return path->is_global ? path->grh.sgid_index < GIDS : driver.fabric == INFINIBAND && !driver.global_paths_only;
}

static int step(struct qp *qp, struct ibv_qp_attr *attr, int mask) {
	const struct step *step = &steps[attr->qp_state];
	if (qp->public.state != step->from || mask != (step->mask | IBV_QP_STATE))
		return EINVAL;
	switch (attr->qp_state) {
	case IBV_QPS_INIT:
		counts.partition = attr->pkey_index;
		qp->attr.qp_access_flags = attr->qp_access_flags;
		break;
	case IBV_QPS_RTR:
		if (!is_path(&attr->ah_attr) || attr->max_dest_rd_atomic > driver.max_reads_in)
			return EINVAL;
		qp->attr.dest_qp_num = attr->dest_qp_num, qp->attr.path_mtu = attr->path_mtu, qp->attr.max_dest_rd_atomic = attr->max_dest_rd_atomic;
		break;
	default:
		if (attr->max_rd_atomic > driver.max_reads_out)
			return EINVAL;
		qp->attr.max_rd_atomic = attr->max_rd_atomic;
	}
	qp->public.state = attr->qp_state;
	return 0;
}

// On iWARP only rdma_cm can connect a queue pair.
static int step_on_iwarp(struct qp *qp, struct ibv_qp_attr *attr, int mask) {
	if (!(mask & IBV_QP_STATE))
		return 0;
	if (attr->qp_state == IBV_QPS_RTS || qp->public.state > IBV_QPS_INIT)
		return EINVAL;
	qp->public.state = IBV_QPS_INIT, qp->attr.qp_access_flags = attr->qp_access_flags;
	return 0;
}

int ibv_modify_qp(struct ibv_qp *public, struct ibv_qp_attr *attr, int mask) {
	LOCKED;
	struct qp *qp = (struct qp *)public;
	int error = 0;
	if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_ERR)
		fail_qp(qp, true);
	else
		error = driver.fabric == IWARP ? step_on_iwarp(qp, attr, mask) : step(qp, attr, mask);
	progress_all();
	return error;
}
