// Devices, their ports and their events, and the controls that tests use.

#include "mock.h"

#include <fcntl.h>

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
struct traits driver;
struct counts counts;
bool removed, waits_ended;

static struct ibv_device devices[DEVICES] = {{.name = "mock0", .dev_path = "/"}, {.name = "mock1", .dev_path = "/"}};

struct report {
	struct ibv_async_event event;
	struct report *next;
};

static struct context {
	struct context *next;
	struct report *reports;
	struct verbs_context verbs;
} *contexts;

static struct context *context_of(struct ibv_context *c) { return (void *)((char *)c - offsetof(struct context, verbs.context)); }

int device_of(struct ibv_context *c) { return c->device - devices; }

// Controls

void mock_play(struct traits *traits) {
	LOCKED;
	driver = *traits, counts = (struct counts){0}, removed = waits_ended = false;
	for (int i = 0; i < DEVICES; i++) {
		strncpy(devices[i].ibdev_path, traits->sysfs, sizeof devices[i].ibdev_path - 1);
		devices[i].transport_type = driver.unreliable ? IBV_TRANSPORT_UNSPECIFIED : driver.fabric == IWARP ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
	}
}

void mock_count(struct counts *to) {
	LOCKED;
	*to = counts;
}

void mock_cause(enum incident incident) {
	LOCKED;
	switch (incident) {
	case FAIL_OVER:
		return fail_over();
	case END_WAITS:
		waits_ended = true;
		pthread_cond_broadcast(&changed);
		return;
	case REMOVE_DEVICES:
		removed = true;
		for (struct context *c = contexts; c; c = c->next)
			signal_fd(c->verbs.context.async_fd);
		return;
	case CHANGE_GIDS:
		for (struct context *c = contexts; c; c = c->next)
			report(&c->verbs.context, IBV_EVENT_GID_CHANGE, (void *)1);
	}
}

// Events

static int unacknowledged;

void report(struct ibv_context *c, enum ibv_event_type type, void *element) {
	struct report **end = &context_of(c)->reports;
	while (*end)
		end = &(*end)->next;
	*end = NEW(struct report, .event = {.element.qp = element, .event_type = type});
	signal_fd(c->async_fd);
}

// forget_reports is for an object that is about to be destroyed.
void forget_reports(struct ibv_context *c, void *element) {
	for (struct report **link = &context_of(c)->reports, *r; (r = *link);) {
		if (r->event.element.qp != element) {
			link = &r->next;
			continue;
		}
		*link = r->next;
		free(r);
	}
	while (unacknowledged)
		pthread_cond_wait(&changed, &mutex);
}

int ibv_get_async_event(struct ibv_context *c, struct ibv_async_event *event) {
	LOCKED;
	struct report *r = context_of(c)->reports;
	if (removed)
		return errno = EIO, -1;
	if (!r)
		return clear_fd(c->async_fd), errno = EAGAIN, -1;
	*event = r->event, context_of(c)->reports = r->next, unacknowledged++;
	free(r);
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event) {
	LOCKED;
	unacknowledged--;
	pthread_cond_broadcast(&changed);
}

// Devices

struct ibv_device **ibv_get_device_list(int *n) {
	static struct ibv_device *list[] = {&devices[0], &devices[1], NULL};
	LOCKED;
	// The library reads sysfs, and takes any failure to open it for a kernel with no RDMA.
	int sysfs = open("/", O_RDONLY | O_CLOEXEC);
	if (sysfs < 0)
		return errno = ENOSYS, NULL;
	close(sysfs);
	*n = removed ? 0 : DEVICES;
	return list;
}

void ibv_free_device_list(struct ibv_device **list) {}
__be64 ibv_get_device_guid(struct ibv_device *d) { return guid_of(d - devices); }
int ibv_get_device_index(struct ibv_device *d) { return d - devices; }

int ibv_query_device(struct ibv_context *c, struct ibv_device_attr *attr) {
	LOCKED;
	counts.queries++;
	*attr = (struct ibv_device_attr){
		.fw_ver = "1.2.3", .vendor_id = driver.vendor, .phys_port_cnt = 1,
		.device_cap_flags = IBV_DEVICE_MEM_WINDOW | (driver.claims_windows ? IBV_DEVICE_MEM_WINDOW_TYPE_2B : 0),
		.max_sge = driver.max_segments, .max_qp_wr = driver.max_depth, .max_cqe = driver.max_cq_depth,
		.max_qp_rd_atom = driver.max_reads_in, .max_qp_init_rd_atom = driver.max_reads_out,
		.max_srq = driver.max_srq_depth > 0, .max_srq_wr = driver.max_srq_depth,
	};
	return 0;
}

static int query_device_ex(struct ibv_context *c, const struct ibv_query_device_ex_input *in, struct ibv_device_attr_ex *attr, size_t size) {
	struct ibv_device_attr_ex full = {0};
	if (driver.claims_clock)
		full.completion_timestamp_mask = (1ULL << 48) - 1, full.hca_core_clock = 250000;
	ibv_query_device(c, &full.orig_attr);
	memcpy(attr, &full, size);
	return 0;
}

// The clock stands at one day, with a bit set that the mask removes.
static int query_rt_values(struct ibv_context *c, struct ibv_values_ex *values) {
	values->raw_clock.tv_nsec = (1ULL << 48) + 250000000ULL * 3600 * 24;
	return driver.clock ? 0 : EOPNOTSUPP;
}

struct ibv_context *ibv_open_device(struct ibv_device *d) {
	LOCKED;
	contexts = MADE(struct context, .next = contexts, .verbs = {
		.sz = sizeof(struct verbs_context), .query_device_ex = query_device_ex, .create_cq_ex = create_cq_ex, .query_rt_values = query_rt_values,
		.context = {
			.device = d, .async_fd = eventfd(0, EFD_CLOEXEC), .num_comp_vectors = 2,
			.abi_compat = driver.no_extensions ? NULL : __VERBS_ABI_IS_EXTENDED,
			.ops = {
				.post_send = post_send, .post_recv = post_recv, .post_srq_recv = post_srq_recv,
				.poll_cq = poll_cq, .req_notify_cq = req_notify_cq, .alloc_mw = alloc_mw, .dealloc_mw = dealloc_mw,
			},
		},
	});
	return &contexts->verbs.context;
}

int ibv_close_device(struct ibv_context *c) {
	LOCKED;
	struct context **link = &contexts;
	while (*link != context_of(c))
		link = &(*link)->next;
	*link = (*link)->next;
	forget_reports(c, (void *)1);
	close_fd(c->async_fd);
	return destroy(context_of(c));
}

// Ports

int ibv_query_port(struct ibv_context *c, uint8_t port, struct _compat_ibv_port_attr *compat) {
	LOCKED;
	counts.queries++;
	struct ibv_port_attr *attr = (void *)compat;
	attr->state = IBV_PORT_ACTIVE, attr->max_mtu = IBV_MTU_4096, attr->active_mtu = mtu_of(device_of(c));
	attr->gid_tbl_len = GIDS, attr->pkey_tbl_len = 2, attr->lid = driver.lid;
	attr->link_layer = driver.fabric == INFINIBAND ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
	if (driver.unreliable)
		attr->link_layer = IBV_LINK_LAYER_UNSPECIFIED;
	if (driver.global_paths_only)
		attr->flags = IBV_QPF_GRH_REQUIRED;
	return 0;
}

int ibv_query_pkey(struct ibv_context *c, uint8_t port, int index, __be16 *key) {
	*key = htons(index == 0 ? 0xffff : 0x8001);
	return 0;
}

// On RoCE the first routable entry is of another network namespace, whose interface
// has the same index as our loopback.
enum { LOOPBACK = 1, FOREIGN_GID = 1 };
static const struct gid {
	const char *addr;
	int type, interface;
} roce_gids[DEVICES][GIDS] = {
	{
		{"fe80::1", IBV_GID_TYPE_ROCE_V2},
		[FOREIGN_GID] = {"::ffff:203.0.113.9", IBV_GID_TYPE_ROCE_V2, LOOPBACK},
		[3] = {"::ffff:127.0.0.1", IBV_GID_TYPE_ROCE_V1, LOOPBACK},
		{"::ffff:127.0.0.1", IBV_GID_TYPE_ROCE_V2, LOOPBACK},
		{"::1", IBV_GID_TYPE_ROCE_V2},
	},
	{{"::ffff:127.0.0.2", IBV_GID_TYPE_ROCE_V2}},
}, other_gids[DEVICES][GIDS] = {{{"fe80::1", IBV_GID_TYPE_IB}}, {{"fe80::2", IBV_GID_TYPE_IB}}};

int _ibv_query_gid_ex(struct ibv_context *c, uint32_t port, uint32_t index, struct ibv_gid_entry *entry, uint32_t flags, size_t size) {
	const struct gid *gid = &(driver.fabric == ROCE ? roce_gids : other_gids)[device_of(c)][index];
	if (!gid->addr)
		return ENODATA;
	if (driver.old_kernel && index == FOREIGN_GID)
		return ENODEV; // sysfs names an interface that is not here.
	*entry = (struct ibv_gid_entry){.gid_index = index, .port_num = port, .gid_type = gid->type, .ndev_ifindex = gid->interface};
	inet_pton(AF_INET6, gid->addr, &entry->gid);
	return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *c, struct ibv_gid_entry *entries, size_t max, uint32_t flags, size_t size) {
	ssize_t n = 0;
	for (int i = 0; i < GIDS; i++) {
		int error = _ibv_query_gid_ex(c, 1, i, &entries[n], flags, size);
		if (error && error != ENODATA)
			return -error;
		n += !error;
	}
	return n;
}
