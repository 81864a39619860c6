// The part of libibverbs's and the kernel's interfaces that this package uses,
// declared here so that it builds with no RDMA headers. TestABI compares every
// line with the real headers, and reads this file to do so: keep one declaration
// to a line.
//
// Members named "unused..." stand for ones that we never touch. A struct
// marked "prefix" may go on after what is shown, and one marked "suffix" may
// start before it.

#pragma once

#include <netinet/in.h>
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

// libibverbs: constants

enum {
	IBV_TRANSPORT_IB = 0,
	IBV_TRANSPORT_IWARP = 1,

	IBV_DEVICE_MEM_WINDOW_TYPE_2A = 1 << 23,
	IBV_DEVICE_MEM_WINDOW_TYPE_2B = 1 << 24,

	IBV_MW_TYPE_2 = 2,

	IBV_LINK_LAYER_ETHERNET = 2,

	IBV_PORT_INIT = 2,
	IBV_PORT_ARMED = 3,
	IBV_PORT_ACTIVE = 4,

	IBV_MTU_256 = 1,
	IBV_MTU_4096 = 5,

	IBV_GID_TYPE_ROCE_V1 = 1,
	IBV_GID_TYPE_ROCE_V2 = 2,

	IBV_ACCESS_LOCAL_WRITE = 1 << 0,
	IBV_ACCESS_REMOTE_WRITE = 1 << 1,
	IBV_ACCESS_REMOTE_READ = 1 << 2,
	IBV_ACCESS_MW_BIND = 1 << 4,
	IBV_ACCESS_RELAXED_ORDERING = 1 << 20,

	IBV_QPT_RC = 2,

	IBV_QPS_INIT = 1,
	IBV_QPS_RTR = 2,
	IBV_QPS_RTS = 3,
	IBV_QPS_ERR = 6,

	IBV_QP_STATE = 1 << 0,
	IBV_QP_ACCESS_FLAGS = 1 << 3,
	IBV_QP_PKEY_INDEX = 1 << 4,
	IBV_QP_PORT = 1 << 5,
	IBV_QP_AV = 1 << 7,
	IBV_QP_PATH_MTU = 1 << 8,
	IBV_QP_TIMEOUT = 1 << 9,
	IBV_QP_RETRY_CNT = 1 << 10,
	IBV_QP_RNR_RETRY = 1 << 11,
	IBV_QP_RQ_PSN = 1 << 12,
	IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
	IBV_QP_MIN_RNR_TIMER = 1 << 15,
	IBV_QP_SQ_PSN = 1 << 16,
	IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
	IBV_QP_DEST_QPN = 1 << 20,

	IBV_WR_SEND = 2,
	IBV_WR_RDMA_READ = 4,
	IBV_WR_LOCAL_INV = 7,
	IBV_WR_BIND_MW = 8,

	IBV_SEND_SIGNALED = 1 << 1,
	IBV_SEND_INLINE = 1 << 3,

	IBV_WC_SUCCESS = 0,
	IBV_WC_LOC_LEN_ERR = 1,
	IBV_WC_LOC_QP_OP_ERR = 2,
	IBV_WC_LOC_PROT_ERR = 4,
	IBV_WC_WR_FLUSH_ERR = 5,
	IBV_WC_MW_BIND_ERR = 6,
	IBV_WC_BAD_RESP_ERR = 7,
	IBV_WC_LOC_ACCESS_ERR = 8,
	IBV_WC_REM_INV_REQ_ERR = 9,
	IBV_WC_REM_ACCESS_ERR = 10,
	IBV_WC_REM_OP_ERR = 11,
	IBV_WC_RETRY_EXC_ERR = 12,
	IBV_WC_RNR_RETRY_EXC_ERR = 13,

	IBV_WC_SEND = 0,
	IBV_WC_RDMA_READ = 2,
	IBV_WC_BIND_MW = 5,
	IBV_WC_LOCAL_INV = 6,
	IBV_WC_RECV = 1 << 7,

	IBV_WC_EX_WITH_BYTE_LEN = 1 << 0,
	IBV_WC_EX_WITH_QP_NUM = 1 << 2,
	IBV_WC_EX_WITH_COMPLETION_TIMESTAMP = 1 << 7,

	IBV_VALUES_MASK_RAW_CLOCK = 1 << 0,

	IBV_EVENT_CQ_ERR = 0,
	IBV_EVENT_QP_FATAL = 1,
	IBV_EVENT_QP_REQ_ERR = 2,
	IBV_EVENT_QP_ACCESS_ERR = 3,
	IBV_EVENT_DEVICE_FATAL = 8,
	IBV_EVENT_PORT_ACTIVE = 9,
	IBV_EVENT_PORT_ERR = 10,
	IBV_EVENT_LID_CHANGE = 11,
	IBV_EVENT_PKEY_CHANGE = 12,
	IBV_EVENT_SRQ_ERR = 14,
	IBV_EVENT_QP_LAST_WQE_REACHED = 16,
	IBV_EVENT_GID_CHANGE = 18,
};

// libibverbs: objects

struct ibv_cq;
struct ibv_qp;
struct ibv_srq;
struct ibv_context;

struct ibv_device { // prefix
	void *unused[2];
	int node_type;
	int transport_type;
	char name[64];
	char dev_name[64];
	char dev_path[256];
	char ibdev_path[256];
};

struct ibv_pd { // prefix
	struct ibv_context *context;
};

struct ibv_comp_channel { // prefix
	struct ibv_context *context;
	int fd;
};

struct ibv_mr {
	struct ibv_context *context;
	struct ibv_pd *pd;
	uintptr_t addr;
	size_t length;
	uint32_t handle;
	uint32_t lkey;
	uint32_t rkey;
};

struct ibv_mw { // prefix
	struct ibv_context *context;
	struct ibv_pd *pd;
	uint32_t rkey;
};

struct ibv_cq { // prefix
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	uintptr_t cq_context;
	uint32_t handle;
	int cqe;
};

struct ibv_srq { // prefix
	struct ibv_context *context;
	uintptr_t srq_context;
};

struct ibv_qp { // prefix
	struct ibv_context *context;
	void *unused[5];
	uint32_t handle;
	uint32_t qp_num;
};

// libibverbs: work requests and completions

struct ibv_sge {
	uint64_t addr;
	uint32_t length;
	uint32_t lkey;
};

struct ibv_send_wr {
	uint64_t wr_id;
	struct ibv_send_wr *next;
	struct ibv_sge *sg_list;
	int num_sge;
	unsigned opcode;
	unsigned send_flags;
	uint32_t invalidate_rkey;
	uint64_t remote_addr; // is wr.rdma.remote_addr
	uint32_t rkey; // is wr.rdma.rkey
	uint32_t unused[7];
	struct ibv_mw *mw; // is bind_mw.mw
	uint32_t mw_rkey; // is bind_mw.rkey
	struct ibv_mr *mw_mr; // is bind_mw.bind_info.mr
	uint64_t mw_addr; // is bind_mw.bind_info.addr
	uint64_t mw_length; // is bind_mw.bind_info.length
	unsigned mw_access; // is bind_mw.bind_info.mw_access_flags
};

struct ibv_recv_wr {
	uint64_t wr_id;
	struct ibv_recv_wr *next;
	struct ibv_sge *sg_list;
	int num_sge;
};

struct ibv_wc {
	uint64_t wr_id;
	unsigned status;
	unsigned opcode;
	uint32_t vendor_err;
	uint32_t byte_len;
	uint32_t imm_data;
	uint32_t qp_num;
	uint32_t unused[4];
};

struct ibv_async_event {
	uintptr_t element;
	unsigned event_type;
};

// libibverbs: attributes

struct ibv_device_attr {
	char fw_ver[64];
	uint64_t node_guid;
	uint64_t sys_image_guid;
	uint64_t max_mr_size;
	uint64_t page_size_cap;
	uint32_t vendor_id;
	uint32_t vendor_part_id;
	uint32_t hw_ver;
	int max_qp;
	int max_qp_wr;
	unsigned device_cap_flags;
	int max_sge;
	int max_sge_rd;
	int max_cq;
	int max_cqe;
	int max_mr;
	int max_pd;
	int max_qp_rd_atom;
	int unused1[2];
	int max_qp_init_rd_atom;
	int unused2[13];
	int max_srq;
	int max_srq_wr;
	int max_srq_sge;
	uint16_t max_pkeys;
	uint8_t local_ca_ack_delay;
	uint8_t phys_port_cnt;
};

// The library is told how much of this one we have.
struct ibv_device_attr_ex { // prefix
	struct ibv_device_attr orig_attr;
	uint64_t unused[4];
	uint64_t completion_timestamp_mask;
	uint64_t hca_core_clock;
};

struct ibv_port_attr { // prefix
	unsigned state;
	unsigned max_mtu;
	unsigned active_mtu;
	int gid_tbl_len;
	uint32_t port_cap_flags;
	uint32_t max_msg_sz;
	uint32_t unused1[2];
	uint16_t pkey_tbl_len;
	uint16_t lid;
	uint8_t unused2[10];
	uint8_t link_layer;
	uint8_t flags;
	uint16_t port_cap_flags2;
};

struct ibv_gid_entry {
	uint8_t gid[16];
	uint32_t gid_index;
	uint32_t port_num;
	uint32_t gid_type;
	uint32_t ndev_ifindex;
} __attribute__((aligned(8)));

struct ibv_global_route {
	uint8_t dgid[16];
	uint32_t flow_label;
	uint8_t sgid_index;
	uint8_t hop_limit;
	uint8_t traffic_class;
} __attribute__((aligned(8)));

struct ibv_ah_attr {
	struct ibv_global_route grh;
	uint16_t dlid;
	uint8_t sl;
	uint8_t src_path_bits;
	uint8_t static_rate;
	uint8_t is_global;
	uint8_t port_num;
};

struct ibv_qp_cap {
	uint32_t max_send_wr;
	uint32_t max_recv_wr;
	uint32_t max_send_sge;
	uint32_t max_recv_sge;
	uint32_t max_inline_data;
};

struct ibv_qp_init_attr {
	uintptr_t qp_context;
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	struct ibv_srq *srq;
	struct ibv_qp_cap cap;
	unsigned qp_type;
	int sq_sig_all;
};

struct ibv_qp_attr {
	unsigned qp_state;
	unsigned cur_qp_state;
	unsigned path_mtu;
	unsigned path_mig_state;
	uint32_t qkey;
	uint32_t rq_psn;
	uint32_t sq_psn;
	uint32_t dest_qp_num;
	unsigned qp_access_flags;
	struct ibv_qp_cap cap;
	struct ibv_ah_attr ah_attr;
	struct ibv_ah_attr alt_ah_attr;
	uint16_t pkey_index;
	uint8_t unused1[4];
	uint8_t max_rd_atomic;
	uint8_t max_dest_rd_atomic;
	uint8_t min_rnr_timer;
	uint8_t port_num;
	uint8_t timeout;
	uint8_t retry_cnt;
	uint8_t rnr_retry;
	uint8_t unused2[7];
};

struct ibv_srq_init_attr {
	uintptr_t srq_context;
	uint32_t max_wr; // is attr.max_wr
	uint32_t max_sge; // is attr.max_sge
	uint32_t srq_limit; // is attr.srq_limit
};

struct ibv_cq_init_attr_ex {
	uint32_t cqe;
	uintptr_t cq_context;
	struct ibv_comp_channel *channel;
	uint32_t comp_vector;
	uint64_t wc_flags;
	uint32_t comp_mask;
	uint32_t flags;
	struct ibv_pd *parent_domain;
};

struct ibv_poll_cq_attr {
	uint32_t comp_mask;
};

struct ibv_values_ex {
	uint32_t comp_mask;
	struct timespec raw_clock;
};

// libibverbs: the drivers' function tables, through which the data path goes

struct ibv_query_device_ex_input;

struct ibv_context {
	struct ibv_device *device;
	void *unused1[7];
	struct ibv_mw *(*alloc_mw)(struct ibv_pd *, unsigned); // is ops.alloc_mw
	void *unused2;
	int (*dealloc_mw)(struct ibv_mw *); // is ops.dealloc_mw
	void *unused3;
	int (*poll_cq)(struct ibv_cq *, int, struct ibv_wc *); // is ops.poll_cq
	int (*req_notify_cq)(struct ibv_cq *, int); // is ops.req_notify_cq
	void *unused4[7];
	int (*post_srq_recv)(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **); // is ops.post_srq_recv
	void *unused5[4];
	int (*post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **); // is ops.post_send
	int (*post_recv)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **); // is ops.post_recv
	void *unused6[5];
	int cmd_fd;
	int async_fd;
	int num_comp_vectors;
	pthread_mutex_t mutex;
	uintptr_t abi_compat;
};

struct ibv_cq_ex { // prefix
	struct ibv_context *context;
	void *unused1[3];
	pthread_mutex_t mutex;
	pthread_cond_t cond;
	uint32_t unused2[3];
	unsigned status;
	uint64_t wr_id;
	int (*start_poll)(struct ibv_cq_ex *, struct ibv_poll_cq_attr *);
	int (*next_poll)(struct ibv_cq_ex *);
	void (*end_poll)(struct ibv_cq_ex *);
	unsigned (*read_opcode)(struct ibv_cq_ex *);
	uint32_t (*read_vendor_err)(struct ibv_cq_ex *);
	uint32_t (*read_byte_len)(struct ibv_cq_ex *);
	void *unused3;
	uint32_t (*read_qp_num)(struct ibv_cq_ex *);
	void *unused4[5];
	uint64_t (*read_completion_ts)(struct ibv_cq_ex *);
};

// This struct ends with the context, and grows at the front.
struct verbs_context { // suffix
	int (*query_rt_values)(struct ibv_context *, struct ibv_values_ex *);
	struct ibv_cq_ex *(*create_cq_ex)(struct ibv_context *, struct ibv_cq_init_attr_ex *);
	void *unused1;
	int (*query_device_ex)(struct ibv_context *, const struct ibv_query_device_ex_input *, struct ibv_device_attr_ex *, size_t);
	void *unused2[11];
	size_t sz;
	struct ibv_context context;
};

// The kernel's rdma_cm commands

enum {
	RDMA_USER_CM_CMD_CREATE_ID = 0,
	RDMA_USER_CM_CMD_DESTROY_ID = 1,
	RDMA_USER_CM_CMD_BIND_IP = 2,
	RDMA_USER_CM_CMD_RESOLVE_IP = 3,
	RDMA_USER_CM_CMD_RESOLVE_ROUTE = 4,
	RDMA_USER_CM_CMD_QUERY_ROUTE = 5,
	RDMA_USER_CM_CMD_CONNECT = 6,
	RDMA_USER_CM_CMD_LISTEN = 7,
	RDMA_USER_CM_CMD_ACCEPT = 8,
	RDMA_USER_CM_CMD_REJECT = 9,
	RDMA_USER_CM_CMD_DISCONNECT = 10,
	RDMA_USER_CM_CMD_INIT_QP_ATTR = 11,
	RDMA_USER_CM_CMD_GET_EVENT = 12,
	RDMA_USER_CM_CMD_SET_OPTION = 14,
	RDMA_USER_CM_CMD_MIGRATE_ID = 18,

	RDMA_PS_TCP = 0x0106,

	RDMA_OPTION_ID = 0,
	RDMA_OPTION_ID_TOS = 0,
	RDMA_OPTION_ID_REUSEADDR = 1,
	RDMA_OPTION_ID_AFONLY = 2,
	RDMA_OPTION_ID_ACK_TIMEOUT = 3,

	RDMA_CM_EVENT_ADDR_RESOLVED = 0,
	RDMA_CM_EVENT_ADDR_ERROR = 1,
	RDMA_CM_EVENT_ROUTE_RESOLVED = 2,
	RDMA_CM_EVENT_ROUTE_ERROR = 3,
	RDMA_CM_EVENT_CONNECT_REQUEST = 4,
	RDMA_CM_EVENT_CONNECT_RESPONSE = 5,
	RDMA_CM_EVENT_CONNECT_ERROR = 6,
	RDMA_CM_EVENT_UNREACHABLE = 7,
	RDMA_CM_EVENT_REJECTED = 8,
	RDMA_CM_EVENT_ESTABLISHED = 9,
	RDMA_CM_EVENT_DISCONNECTED = 10,
	RDMA_CM_EVENT_DEVICE_REMOVAL = 11,
	RDMA_CM_EVENT_ADDR_CHANGE = 14,
};

struct rdma_ucm_cmd_hdr {
	uint32_t cmd;
	uint16_t in;
	uint16_t out;
};

struct rdma_ucm_create_id {
	uint64_t uid;
	uint64_t response;
	uint16_t ps;
	uint8_t unused[6];
};

struct rdma_ucm_create_id_resp {
	uint32_t id;
};

struct rdma_ucm_destroy_id {
	uint64_t response;
	uint32_t id;
	uint32_t unused;
};

struct rdma_ucm_destroy_id_resp {
	uint32_t events_reported;
};

struct rdma_ucm_migrate_id {
	uint64_t response;
	uint32_t id;
	uint32_t fd;
};

struct rdma_ucm_migrate_resp {
	uint32_t events_reported;
};

struct rdma_ucm_set_option {
	uint64_t optval;
	uint32_t id;
	uint32_t level;
	uint32_t optname;
	uint32_t optlen;
};

struct rdma_ucm_bind_ip {
	uint64_t response;
	struct sockaddr_in6 addr;
	uint32_t id;
};

struct rdma_ucm_listen {
	uint32_t id;
	uint32_t backlog;
};

struct rdma_ucm_resolve_ip {
	struct sockaddr_in6 src_addr;
	struct sockaddr_in6 dst_addr;
	uint32_t id;
	uint32_t timeout_ms;
};

struct rdma_ucm_resolve_route {
	uint32_t id;
	uint32_t timeout_ms;
};

struct rdma_ucm_query {
	uint64_t response;
	uint32_t id;
	uint32_t unused;
};

struct rdma_ucm_query_route_resp {
	uint64_t node_guid;
	uint32_t unused1[12];
	uint32_t mtu; // is ib_route[0].mtu
	uint32_t unused2[19];
	struct sockaddr_in6 src_addr;
	struct sockaddr_in6 dst_addr;
	uint32_t num_paths;
	uint8_t port_num;
	uint32_t ibdev_index;
	uint32_t unused3;
};

struct rdma_ucm_init_qp_attr {
	uint64_t response;
	uint32_t id;
	uint32_t qp_state;
};

struct ib_uverbs_qp_attr {
	uint32_t qp_attr_mask;
	uint32_t unused[35];
};

struct rdma_ucm_conn_param {
	uint32_t qp_num;
	uint32_t qkey;
	uint8_t private_data[256];
	uint8_t private_data_len;
	uint8_t srq;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t flow_control;
	uint8_t retry_count;
	uint8_t rnr_retry_count;
	uint8_t valid;
};

struct rdma_ucm_connect {
	struct rdma_ucm_conn_param conn_param;
	uint32_t id;
	uint32_t unused[3];
};

struct rdma_ucm_accept {
	uint64_t uid;
	struct rdma_ucm_conn_param conn_param;
	uint32_t id;
	uint32_t unused[3];
};

struct rdma_ucm_reject {
	uint32_t id;
	uint8_t private_data_len;
	uint8_t unused[3];
	uint8_t private_data[256];
};

struct rdma_ucm_disconnect {
	uint32_t id;
};

struct rdma_ucm_get_event {
	uint64_t response;
};

struct rdma_ucm_event_resp {
	uint64_t uid;
	uint32_t id;
	uint32_t event;
	int32_t status;
	struct rdma_ucm_conn_param conn; // is param.conn
	uint32_t unused[11];
};

// libibverbs's exports, as F(result, name, parameters, arguments).

struct _compat_ibv_port_attr;

#define IBVERBS_FUNCTIONS(F) \
	F(struct ibv_device **, ibv_get_device_list, (int *n), (n)) \
	F(void, ibv_free_device_list, (struct ibv_device **list), (list)) \
	F(unsigned long long, ibv_get_device_guid, (struct ibv_device *d), (d)) \
	F(int, ibv_get_device_index, (struct ibv_device *d), (d)) \
	F(struct ibv_context *, ibv_open_device, (struct ibv_device *d), (d)) \
	F(int, ibv_close_device, (struct ibv_context *c), (c)) \
	F(int, ibv_query_device, (struct ibv_context *c, struct ibv_device_attr *a), (c, a)) \
	F(int, ibv_query_port, (struct ibv_context *c, uint8_t port, struct _compat_ibv_port_attr *a), (c, port, a)) \
	F(ssize_t, _ibv_query_gid_table, (struct ibv_context *c, struct ibv_gid_entry *e, size_t max, uint32_t flags, size_t n), (c, e, max, flags, n)) \
	F(int, _ibv_query_gid_ex, (struct ibv_context *c, uint32_t port, uint32_t i, struct ibv_gid_entry *e, uint32_t flags, size_t n), (c, port, i, e, flags, n)) \
	F(int, ibv_query_pkey, (struct ibv_context *c, uint8_t port, int i, uint16_t *key), (c, port, i, key)) \
	F(int, ibv_get_async_event, (struct ibv_context *c, struct ibv_async_event *e), (c, e)) \
	F(void, ibv_ack_async_event, (struct ibv_async_event *e), (e)) \
	F(struct ibv_pd *, ibv_alloc_pd, (struct ibv_context *c), (c)) \
	F(int, ibv_dealloc_pd, (struct ibv_pd *pd), (pd)) \
	F(struct ibv_mr *, ibv_reg_mr_iova2, (struct ibv_pd *pd, void *addr, size_t n, uint64_t iova, unsigned access), (pd, addr, n, iova, access)) \
	F(int, ibv_dereg_mr, (struct ibv_mr *mr), (mr)) \
	F(struct ibv_comp_channel *, ibv_create_comp_channel, (struct ibv_context *c), (c)) \
	F(int, ibv_destroy_comp_channel, (struct ibv_comp_channel *ch), (ch)) \
	F(struct ibv_cq *, ibv_create_cq, (struct ibv_context *c, int n, void *user, struct ibv_comp_channel *ch, int vector), (c, n, user, ch, vector)) \
	F(int, ibv_destroy_cq, (struct ibv_cq *cq), (cq)) \
	F(int, ibv_get_cq_event, (struct ibv_comp_channel *ch, struct ibv_cq **cq, void **user), (ch, cq, user)) \
	F(void, ibv_ack_cq_events, (struct ibv_cq *cq, unsigned n), (cq, n)) \
	F(struct ibv_srq *, ibv_create_srq, (struct ibv_pd *pd, struct ibv_srq_init_attr *a), (pd, a)) \
	F(int, ibv_destroy_srq, (struct ibv_srq *srq), (srq)) \
	F(struct ibv_qp *, ibv_create_qp, (struct ibv_pd *pd, struct ibv_qp_init_attr *a), (pd, a)) \
	F(void, ibv_copy_qp_attr_from_kern, (struct ibv_qp_attr *to, struct ib_uverbs_qp_attr *from), (to, from)) \
	F(int, ibv_modify_qp, (struct ibv_qp *qp, struct ibv_qp_attr *a, int mask), (qp, a, mask)) \
	F(int, ibv_destroy_qp, (struct ibv_qp *qp), (qp))
