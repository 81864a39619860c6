// The kernel's side of rdma_cm. The library is preloaded, and so stands between the
// provider and the C library's open, write and close.
//
// Nothing is sent anywhere. An address in 192.0.2.0/24 is a peer that never answers.

#include "mock.h"

#include <fcntl.h>
#include <rdma/rdma_user_cm.h>
#include <stdarg.h>

// The kernel publishes no names for these.
enum {
	ADDR_RESOLVED = 0, ADDR_ERROR = 1, ROUTE_RESOLVED = 2, CONNECT_REQUEST = 4, CONNECT_RESPONSE = 5,
	REJECTED = 8, ESTABLISHED = 9, DISCONNECTED = 10, ADDR_CHANGE = 14,
};
enum { NO_LISTENER = 8, BY_THE_PEER = 28 }; // InfiniBand's reasons for a rejection

// An open rdma_cm device is an eventfd, readable while there may be events.
enum { MAX_FDS = 1 << 16 };
static pid_t openers[MAX_FDS]; // the thread that opened each, or zero for any other file

enum { MAX_IDS = 1 << 12, NO_DEVICE = -1 };
static struct id {
	enum { FREE, IDLE, LISTENING, CONNECTING, REQUESTED, CONNECTED, ENDED } state;
	int fd, device;
	uint64_t uid;
	struct sockaddr_in6 local, remote;
	bool one_family, stale, silent;
	struct id *peer;
	uint32_t qp, peer_qp;
	enum ibv_mtu mtu;
	struct rdma_ucm_conn_param asked; // by the peer
} ids[MAX_IDS];

static struct event {
	struct event *next;
	struct id *to;
	struct rdma_ucm_event_resp response;
} *events;

#define EACH_ID(x) for (struct id *x = ids; x < ids + MAX_IDS; x++) if (x->state != FREE)

static struct id *new_id(int fd) {
	struct id *id = ids;
	while (id->state != FREE)
		id++;
	*id = (struct id){.state = IDLE, .fd = fd, .device = NO_DEVICE};
	counts.objects++;
	return id;
}

// tell drops an event for an id that has not been accepted, as the kernel does.
static struct rdma_ucm_event_resp *tell(struct id *id, int kind, int status) {
	static struct rdma_ucm_event_resp dropped;
	if (!id->uid)
		return &dropped;
	struct event **end = &events;
	while (*end)
		end = &(*end)->next;
	*end = NEW(struct event, .to = id, .response = {.uid = id->uid, .id = id - ids, .event = kind, .status = status});
	signal_fd(id->fd);
	return &(*end)->response;
}

// take_event gives the first event that is for the id, or with none on the descriptor.
static bool take_event(int fd, struct id *id, struct rdma_ucm_event_resp *response) {
	for (struct event **link = &events, *e; (e = *link); link = &e->next)
		if (id ? e->to == id : e->to->fd == fd) {
			*response = e->response, *link = e->next;
			free(e);
			return true;
		}
	return false;
}

// Addresses. Both families keep the port in the same place.

static uint32_t ipv4(struct sockaddr_in6 *a) { return a->sin6_family == AF_INET ? ntohl(((struct sockaddr_in *)a)->sin_addr.s_addr) : 0; }
static bool is_any(struct sockaddr_in6 *a) { return a->sin6_family == AF_INET ? !ipv4(a) : IN6_IS_ADDR_UNSPECIFIED(&a->sin6_addr); }
static bool is_silent(struct sockaddr_in6 *a) { return ipv4(a) >> 8 == 0xc00002; }

static int device_with(struct sockaddr_in6 *a) {
	if (a->sin6_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&a->sin6_addr) ? 0 : NO_DEVICE;
	return ipv4(a) == INADDR_LOOPBACK ? 0 : ipv4(a) == INADDR_LOOPBACK + 1 ? 1 : NO_DEVICE;
}

static bool covers(struct id *listener, struct sockaddr_in6 *a) {
	struct sockaddr_in6 *own = &listener->local;
	if (listener->state != LISTENING || own->sin6_port != a->sin6_port)
		return false;
	if (own->sin6_family != a->sin6_family)
		return own->sin6_family == AF_INET6 && is_any(own) && !listener->one_family && driver.fabric != IWARP;
	return is_any(own) || is_any(a) || device_with(own) == device_with(a);
}

static int bind_id(struct id *id, struct sockaddr_in6 addr) {
	static int last_port;
	id->device = device_with(&addr);
	if (!is_any(&addr) && id->device == NO_DEVICE)
		return ENODEV;
	if (!addr.sin6_port)
		addr.sin6_port = htons(30000 + last_port++ % 30000);
	EACH_ID(other)
		if (covers(other, &addr))
			return is_any(&addr) || is_any(&other->local) ? EADDRNOTAVAIL : EADDRINUSE;
	id->local = addr;
	return 0;
}

static int resolve(struct id *id, struct rdma_ucm_resolve_ip *command) {
	struct sockaddr_in6 from = command->src_addr;
	id->remote = command->dst_addr;
	if (!from.sin6_family && id->remote.sin6_family == AF_INET)
		*(struct sockaddr_in *)&from = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	else if (!from.sin6_family)
		from = (struct sockaddr_in6){AF_INET6, .sin6_addr = in6addr_loopback};
	int error = bind_id(id, from);
	if (error)
		return error;
	id->mtu = mtu_of(id->device); // The dialler's alone, whatever the peer's is.
	if (device_with(&id->remote) == NO_DEVICE && !is_silent(&id->remote))
		tell(id, ADDR_ERROR, -ENODEV);
	else
		tell(id, ADDR_RESOLVED, 0);
	return 0;
}

static void query_route(struct id *id, struct rdma_ucm_query_route_resp *route) {
	*route = (struct rdma_ucm_query_route_resp){.src_addr = id->local, .dst_addr = id->remote};
	if (id->device != NO_DEVICE)
		route->node_guid = guid_of(id->device), route->ibdev_index = id->device, route->port_num = 1;
	if (driver.fabric != IWARP)
		route->ib_route[0].mtu = id->mtu;
}

// Connections

// offer gives an event the peer's parameters. InfiniBand pads the private data.
static void offer(struct rdma_ucm_event_resp *event, struct rdma_ucm_conn_param *param, int padded) {
	event->param.conn = *param;
	if (driver.fabric != IWARP)
		event->param.conn.private_data_len = padded;
}

static int connect_id(struct id *id, struct rdma_ucm_conn_param *param) {
	if (param->initiator_depth > driver.max_reads_out || param->responder_resources > driver.max_reads_in)
		return EINVAL;
	id->state = CONNECTING, id->qp = param->qp_num, id->silent = is_silent(&id->remote);
	if (id->silent)
		return 0;
	EACH_ID(listener) {
		if (!covers(listener, &id->remote) || listener->stale)
			continue;
		struct id *passive = id->peer = new_id(listener->fd);
		passive->state = REQUESTED, passive->peer = id, passive->peer_qp = id->qp, passive->asked = *param;
		passive->local = id->remote, passive->remote = id->local, passive->device = device_with(&id->remote), passive->mtu = id->mtu;
		struct rdma_ucm_event_resp *request = tell(listener, CONNECT_REQUEST, 0);
		request->id = passive - ids;
		offer(request, param, 56);
		if (driver.loses_read_depth)
			request->param.conn.responder_resources = 0;
		return 0;
	}
	id->state = ENDED;
	tell(id, REJECTED, driver.fabric == IWARP ? -ECONNREFUSED : NO_LISTENER);
	return 0;
}

static int advise(struct id *id, enum ibv_qp_state state, struct ib_uverbs_qp_attr *attr) {
	*attr = (struct ib_uverbs_qp_attr){
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE, .port_num = 1, .path_mtu = id->mtu, .dest_qp_num = id->peer_qp,
		.max_rd_atomic = id->asked.responder_resources, .max_dest_rd_atomic = id->asked.initiator_depth,
		.ah_attr = {.dlid = driver.lid, .is_global = driver.fabric == ROCE || driver.global_paths_only},
	};
	if (driver.fabric == IWARP)
		attr->qp_attr_mask = state == IBV_QPS_RTS ? IBV_QP_PORT : IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT;
	else
		attr->qp_attr_mask = IBV_QP_STATE | steps[state].mask;
	return id->device == NO_DEVICE ? EINVAL : 0;
}

void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, struct ib_uverbs_qp_attr *from) {
	*to = (struct ibv_qp_attr){
		.qp_access_flags = from->qp_access_flags, .port_num = from->port_num, .path_mtu = from->path_mtu, .dest_qp_num = from->dest_qp_num,
		.max_rd_atomic = from->max_rd_atomic, .max_dest_rd_atomic = from->max_dest_rd_atomic,
		.ah_attr = {.dlid = from->ah_attr.dlid, .is_global = from->ah_attr.is_global},
	};
}

// On iWARP the kernel readies both queue pairs.
static int accept_on_iwarp(struct id *id, struct rdma_ucm_conn_param *param) {
	struct qp *ours = qps[id->qp], *theirs = qps[id->peer_qp];
	if (!ours || !theirs || ours->public.state != IBV_QPS_INIT || theirs->public.state != IBV_QPS_INIT)
		return EINVAL;
	if (driver.loses_read_depth)
		param->initiator_depth = id->asked.responder_resources, param->responder_resources = id->asked.initiator_depth;
	ours->attr.max_rd_atomic = MIN(param->initiator_depth, id->asked.responder_resources);
	theirs->attr.max_rd_atomic = MIN(id->asked.initiator_depth, param->responder_resources);
	ours->attr.max_dest_rd_atomic = param->responder_resources, theirs->attr.max_dest_rd_atomic = id->asked.responder_resources;
	ours->attr.dest_qp_num = id->peer_qp, theirs->attr.dest_qp_num = id->qp;
	ours->public.state = theirs->public.state = IBV_QPS_RTS;
	ours->must_hear_first = true;
	return 0;
}

static int accept_id(struct id *id, struct rdma_ucm_accept *command) {
	struct rdma_ucm_conn_param param = command->conn_param;
	struct id *peer = id->peer;
	if (!peer)
		return EINVAL;
	if (!param.valid) // The dialler takes the answer.
		return tell(peer, ESTABLISHED, 0), 0;

	id->qp = peer->peer_qp = param.qp_num;
	int error = driver.fabric == IWARP ? accept_on_iwarp(id, &param) : 0;
	if (error)
		return error;
	id->uid = command->uid, id->state = peer->state = CONNECTED, peer->asked = param;
	offer(tell(peer, driver.fabric == IWARP ? ESTABLISHED : CONNECT_RESPONSE, 0), &param, 196);
	if (driver.fabric == IWARP)
		tell(id, ESTABLISHED, 0);
	return 0;
}

// part ends a connection, or the making of one. A rejection gives the reason.
static void part(struct id *id, struct rdma_ucm_conn_param reason) {
	struct id *peer = id->peer;
	if (!peer)
		return;
	if (id->state == CONNECTED)
		tell(id, DISCONNECTED, 0), tell(peer, DISCONNECTED, 0);
	else
		offer(tell(peer, REJECTED, driver.fabric == IWARP ? -ECONNREFUSED : BY_THE_PEER), &reason, 148);
	for (int i = 0; i < 2 && id->state == CONNECTED && driver.fabric == IWARP; i++) {
		struct qp *qp = qps[i ? id->qp : id->peer_qp];
		if (qp)
			fail_qp(qp, false);
	}
	id->state = peer->state = ENDED;
	id->peer = peer->peer = NULL;
}

static int reject_id(struct id *id, struct rdma_ucm_reject *command) {
	struct rdma_ucm_conn_param reason = {.private_data_len = command->private_data_len};
	memcpy(reason.private_data, command->private_data, reason.private_data_len);
	if (id->state != REQUESTED)
		return EINVAL;
	part(id, reason);
	return 0;
}

// iWARP lets go of an id only once its connect has had a reply.
static void await_reply(struct id *id) {
	counts.waiting++;
	while (id->silent && driver.fabric == IWARP && !waits_ended)
		pthread_cond_wait(&changed, &mutex);
	counts.waiting--;
}

static void destroy_id(struct id *id) {
	await_reply(id);
	part(id, (struct rdma_ucm_conn_param){0});
	for (struct rdma_ucm_event_resp unread; take_event(0, id, &unread);)
		if (unread.event == CONNECT_REQUEST)
			destroy_id(&ids[unread.id]);
	id->state = FREE;
	counts.objects--;
}

// A listener that is bound to an address hears nothing more after a failover.
void fail_over(void) {
	EACH_ID(id)
		if (id->device != NO_DEVICE)
			id->stale = true, tell(id, ADDR_CHANGE, 0);
}

// Commands

// ID declares the id that a command names, and refuses one that is not on the descriptor.
#define BODY(name) ((struct rdma_ucm_##name *)body)
#define RESPONSE(name) ((void *)BODY(name)->response)
#define ID_ON(name, descriptor) \
	struct id *id = &ids[BODY(name)->id % MAX_IDS]; \
	if (id->state == FREE || id->fd != (descriptor)) \
		return EINVAL
#define ID(name) ID_ON(name, fd)

static int obey(int fd, uint32_t command, void *body) {
	switch (command) {
	case RDMA_USER_CM_CMD_CREATE_ID: {
		struct id *id = new_id(fd);
		id->uid = BODY(create_id)->uid;
		*(uint32_t *)RESPONSE(create_id) = id - ids;
		return 0;
	}
	case RDMA_USER_CM_CMD_GET_EVENT:
		return take_event(fd, NULL, RESPONSE(get_event)) ? 0 : (clear_fd(fd), EAGAIN);
	case RDMA_USER_CM_CMD_MIGRATE_ID: { ID_ON(migrate_id, BODY(migrate_id)->fd); return id->fd = fd, signal_fd(fd), 0; }
	case RDMA_USER_CM_CMD_SET_OPTION: { ID(set_option); return id->one_family |= BODY(set_option)->optname == RDMA_OPTION_ID_AFONLY, 0; }
	case RDMA_USER_CM_CMD_BIND_IP: { ID(bind_ip); return bind_id(id, BODY(bind_ip)->addr); }
	case RDMA_USER_CM_CMD_LISTEN: { ID(listen); return id->state = LISTENING, 0; }
	case RDMA_USER_CM_CMD_RESOLVE_IP: { ID(resolve_ip); return resolve(id, body); }
	case RDMA_USER_CM_CMD_RESOLVE_ROUTE: { ID(resolve_route); return tell(id, ROUTE_RESOLVED, 0), 0; }
	case RDMA_USER_CM_CMD_QUERY_ROUTE: { ID(query); return query_route(id, RESPONSE(query)), 0; }
	case RDMA_USER_CM_CMD_INIT_QP_ATTR: { ID(init_qp_attr); return advise(id, BODY(init_qp_attr)->qp_state, RESPONSE(init_qp_attr)); }
	case RDMA_USER_CM_CMD_CONNECT: { ID(connect); return connect_id(id, &BODY(connect)->conn_param); }
	case RDMA_USER_CM_CMD_ACCEPT: { ID(accept); return accept_id(id, body); }
	case RDMA_USER_CM_CMD_REJECT: { ID(reject); return reject_id(id, body); }
	case RDMA_USER_CM_CMD_DISCONNECT: { ID(disconnect); return await_reply(id), part(id, (struct rdma_ucm_conn_param){0}), 0; }
	case RDMA_USER_CM_CMD_DESTROY_ID: { ID(destroy_id); return destroy_id(id), 0; }
	}
	return ENOSYS;
}

static bool is_cm(int fd) { return fd >= 0 && fd < MAX_FDS && openers[fd]; }

int open(const char *path, int flags, ...) {
	if (strcmp(path, "/dev/infiniband/rdma_cm")) {
		va_list rest;
		va_start(rest, flags);
		mode_t mode = va_arg(rest, mode_t);
		va_end(rest);
		return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
	}
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (fd >= 0)
		openers[fd] = gettid();
	return fd;
}

ssize_t write(int fd, const void *bytes, size_t length) {
	if (!is_cm(fd))
		return syscall(SYS_write, fd, bytes, length);
	LOCKED;
	struct rdma_ucm_cmd_hdr *header = (void *)bytes;
	int error = driver.dropped_root && openers[fd] != gettid() ? EACCES : obey(fd, header->cmd, header + 1);
	return error ? (errno = error, -1) : (ssize_t)length;
}

int close(int fd) {
	if (is_cm(fd)) {
		LOCKED;
		EACH_ID(id)
			if (id->fd == fd)
				destroy_id(id);
		openers[fd] = 0;
	}
	return close_fd(fd);
}
