// A stand-in for libibverbs, built against the real headers, with the traits of
// cards that Soft-RoCE lacks. It moves no data: a send just completes.
//
//   timed    InfiniBand, with a 250 MHz clock and timed completion queues
//   claimer  says that it has a clock, but cannot read it
//   picky    iWARP with no extensions, 48 bytes inline and negative errors, and
//            removed from the host before it is closed

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

enum { TIMED, CLAIMER, PICKY, DEVICES };
enum { SEND_DEPTH = 100, QP_NUMBER = 77, LID = 5 };

static struct ibv_device devices[] = {
	{.name = "timed", .dev_path = "/"},
	{.name = "claimer", .dev_path = "/"},
	{.name = "picky", .dev_path = "/", .transport_type = IBV_TRANSPORT_IWARP},
};

static bool is(struct ibv_context *c, int kind) { return c->device == &devices[kind]; }
static int destroyed(struct ibv_context *c) { return is(c, PICKY) ? EIO : 0; }
#define NEW(type, ...) (type *)memcpy(malloc(sizeof(type)), &(type){__VA_ARGS__}, sizeof(type))

// Sends, and their completions

static uint64_t sent[SEND_DEPTH];
static int posted, polled;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
	for (; wr && posted < SEND_DEPTH; wr = wr->next)
		sent[posted++] = wr->wr_id;
	*bad = wr;
	return !wr ? 0 : is(qp->context, PICKY) ? -ENOMEM : ENOMEM;
}

static int poll_cq(struct ibv_cq *cq, int max, struct ibv_wc *wc) {
	int n = 0;
	while (n < max && polled < posted)
		wc[n++] = (struct ibv_wc){.wr_id = sent[polled++], .opcode = IBV_WC_SEND, .qp_num = QP_NUMBER};
	return n;
}

static bool polling;

static int next_poll(struct ibv_cq_ex *cq) {
	if (polled == posted)
		return ENOENT;
	cq->wr_id = sent[polled++];
	return 0;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr) {
	if (polling)
		abort();
	polling = polled < posted;
	return next_poll(cq);
}

static void end_poll(struct ibv_cq_ex *cq) {
	if (!polling)
		abort();
	polling = false;
}

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq) { return IBV_WC_SEND; }
static uint32_t read_byte_len(struct ibv_cq_ex *cq) { return 0; }
static uint32_t read_qp_num(struct ibv_cq_ex *cq) { return QP_NUMBER; }
static uint64_t read_completion_ts(struct ibv_cq_ex *cq) { return 250 * cq->wr_id; }

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *c, struct ibv_cq_init_attr_ex *attr) {
	return NEW(struct ibv_cq_ex, .context = c, .start_poll = start_poll, .next_poll = next_poll, .end_poll = end_poll,
		.read_opcode = read_opcode, .read_byte_len = read_byte_len, .read_qp_num = read_qp_num,
		.read_completion_ts = attr->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP ? read_completion_ts : NULL);
}

// Devices

int ibv_query_device(struct ibv_context *c, struct ibv_device_attr *attr) {
	*attr = (struct ibv_device_attr){.phys_port_cnt = 1, .max_sge = 3, .max_srq_wr = 9, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 8};
	return 0;
}

static int query_device_ex(struct ibv_context *c, const struct ibv_query_device_ex_input *in, struct ibv_device_attr_ex *attr, size_t size) {
	struct ibv_device_attr_ex full = {.completion_timestamp_mask = (1ULL << 48) - 1, .hca_core_clock = 250000};
	ibv_query_device(c, &full.orig_attr);
	memcpy(attr, &full, size);
	return 0;
}

static int query_rt_values(struct ibv_context *c, struct ibv_values_ex *values) {
	values->raw_clock.tv_nsec = (1ULL << 48) + 250000000ULL * 3600 * 24; // A day, and a bit that the mask removes.
	return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *d) {
	struct verbs_context *v = NEW(struct verbs_context, .sz = sizeof *v, .query_device_ex = query_device_ex, .create_cq_ex = create_cq_ex,
		.query_rt_values = d == &devices[TIMED] ? query_rt_values : NULL,
		.context = {.device = d, .ops = {.post_send = post_send, .poll_cq = poll_cq}, .async_fd = eventfd(0, 0),
			.abi_compat = d == &devices[PICKY] ? NULL : __VERBS_ABI_IS_EXTENDED});
	return &v->context;
}

struct ibv_device **ibv_get_device_list(int *n) {
	static struct ibv_device *list[] = {&devices[TIMED], &devices[CLAIMER], &devices[PICKY], NULL};
	*n = DEVICES;
	return list;
}

int ibv_query_port(struct ibv_context *c, uint8_t port, struct _compat_ibv_port_attr *compat) {
	struct ibv_port_attr *attr = (void *)compat;
	attr->state = IBV_PORT_ACTIVE, attr->active_mtu = IBV_MTU_2048, attr->gid_tbl_len = 1, attr->lid = LID;
	return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *c, struct ibv_gid_entry *e, size_t max, uint32_t flags, size_t size) {
	*e = (struct ibv_gid_entry){.port_num = 1, .gid.raw = {0xfe, 0x80, [15] = 1}};
	return 1;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr) {
	if (is(pd->context, PICKY) && attr->cap.max_inline_data > 48)
		return errno = EINVAL, NULL;
	posted = polled = 0;
	return NEW(struct ibv_qp, .context = pd->context, .qp_num = QP_NUMBER);
}

// Within a subnet, a path must go by LID.
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) {
	return mask & IBV_QP_AV && attr->ah_attr.dlid != LID ? EINVAL : 0;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *c) { return NEW(struct ibv_comp_channel, .context = c, .fd = eventfd(0, 0)); }
struct ibv_cq *ibv_create_cq(struct ibv_context *c, int n, void *id, struct ibv_comp_channel *ch, int v) { return NEW(struct ibv_cq, .context = c); }
int _ibv_query_gid_ex(struct ibv_context *c, uint32_t p, uint32_t i, struct ibv_gid_entry *e, uint32_t f, size_t n) { abort(); }
int ibv_query_pkey(struct ibv_context *c, uint8_t p, int i, __be16 *key) { abort(); }
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t n, uint64_t iova, unsigned access) { return NEW(struct ibv_mr, .context = pd->context); }
struct ibv_pd *ibv_alloc_pd(struct ibv_context *c) { return NEW(struct ibv_pd, .context = c); }
struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr) { abort(); }
int ibv_get_async_event(struct ibv_context *c, struct ibv_async_event *e) { return errno = is(c, PICKY) ? EIO : EAGAIN, -1; }
__be64 ibv_get_device_guid(struct ibv_device *d) { abort(); }
int ibv_get_device_index(struct ibv_device *d) { abort(); }
void ibv_copy_qp_attr_from_kern(void) { abort(); }
int ibv_get_cq_event(struct ibv_comp_channel *ch, struct ibv_cq **cq, void **id) { abort(); }
void ibv_ack_async_event(struct ibv_async_event *e) { abort(); }
void ibv_ack_cq_events(struct ibv_cq *cq, unsigned n) { abort(); }

int ibv_close_device(struct ibv_context *c) { return close(c->async_fd); }
int ibv_dealloc_pd(struct ibv_pd *pd) { return destroyed(pd->context); }
int ibv_dereg_mr(struct ibv_mr *mr) { return destroyed(mr->context); }
int ibv_destroy_comp_channel(struct ibv_comp_channel *ch) { return is(ch->context, PICKY) ? EBUSY : close(ch->fd); }
int ibv_destroy_cq(struct ibv_cq *cq) { return destroyed(cq->context); }
int ibv_destroy_qp(struct ibv_qp *qp) { return destroyed(qp->context); }
int ibv_destroy_srq(struct ibv_srq *srq) { abort(); }
void ibv_free_device_list(struct ibv_device **list) {}
