// Protection domains, registrations and memory windows.

#include "mock.h"

// A key's upper bits are its place in this table.
enum { MAX_KEYS = 1 << 16 };
static struct grant {
	uint32_t key; // zero if the place is free
	struct ibv_pd *pd;
	uint64_t addr, length;
	unsigned access;
	int windows;          // bound to a registration
	struct ibv_qp *qp;    // that a window is bound for
	struct grant *region; // that a window is bound to
} grants[MAX_KEYS];
static int bound_windows;

static struct grant *new_grant(struct ibv_pd *pd) {
	static uint32_t last;
	do
		last = last % (MAX_KEYS - 1) + 1;
	while (grants[last].key);
	grants[last] = (struct grant){.key = last << 8, .pd = pd};
	return &grants[last];
}

static struct grant *grant_of(uint32_t key) { return &grants[(key >> 8) % MAX_KEYS]; }

static bool covers(uint32_t key, struct ibv_pd *pd, uint64_t addr, uint64_t length, unsigned access) {
	struct grant *g = grant_of(key);
	return g->key == key && g->pd == pd && (g->access & access) == access && addr >= g->addr && addr + length <= g->addr + g->length;
}

bool may_use(struct ibv_pd *pd, struct ibv_sge *s, unsigned access) { return covers(s->lkey, pd, s->addr, s->length, access); }

bool may_read(struct ibv_qp *owner, uint32_t key, uint64_t addr, uint32_t length) {
	struct ibv_qp *only = grant_of(key)->qp;
	return covers(key, owner->pd, addr, length, IBV_ACCESS_REMOTE_READ) && (!only || only == owner);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *c) {
	LOCKED;
	return MADE(struct ibv_pd, .context = c);
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
	LOCKED;
	return destroy(pd);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access) {
	LOCKED;
	if (iova != (uintptr_t)addr || (access & IBV_ACCESS_REMOTE_WRITE && !(access & IBV_ACCESS_LOCAL_WRITE)))
		return errno = EINVAL, NULL;
	counts.registrations++;
	counts.relaxed += !!(access & IBV_ACCESS_RELAXED_ORDERING);
	struct grant *g = new_grant(pd);
	g->addr = iova, g->length = length, g->access = access;
	return MADE(struct ibv_mr, .context = pd->context, .pd = pd, .addr = addr, .length = length, .lkey = g->key, .rkey = g->key);
}

int ibv_dereg_mr(struct ibv_mr *mr) {
	LOCKED;
	if (grant_of(mr->lkey)->windows)
		return EBUSY;
	grant_of(mr->lkey)->key = 0;
	return destroy(mr);
}

struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type) {
	LOCKED;
	if (!driver.windows || type != IBV_MW_TYPE_2)
		return errno = EOPNOTSUPP, NULL;
	return MADE(struct ibv_mw, .context = pd->context, .pd = pd, .rkey = new_grant(pd)->key, .type = type);
}

static void unbind(struct grant *window) {
	if (window->region)
		window->region->windows--, bound_windows--;
	*window = (struct grant){.key = window->key, .pd = window->pd};
}

int dealloc_mw(struct ibv_mw *mw) {
	LOCKED;
	unbind(grant_of(mw->rkey));
	grant_of(mw->rkey)->key = 0;
	return destroy(mw);
}

// The request's own key is that of the registration, and its window is not used:
// either may have been freed since it was posted.
bool bind_window(struct ibv_qp *qp, uint32_t old_key, struct ibv_send_wr *wr) {
	struct grant *window = grant_of(old_key);
	struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;
	uint32_t key = wr->bind_mw.rkey, region = wr->wr.rdma.rkey;
	if (window->key != old_key || window->region || grant_of(key) != window || !info->length ||
		!covers(region, qp->pd, info->addr, info->length, IBV_ACCESS_MW_BIND))
		return false;
	*window = (struct grant){key, qp->pd, info->addr, info->length, info->mw_access_flags, .qp = qp, .region = grant_of(region)};
	window->region->windows++, bound_windows++;
	return true;
}

bool invalidate_window(struct ibv_qp *qp, uint32_t key) {
	struct grant *window = grant_of(key);
	if (window->key != key || window->qp != qp)
		return false;
	unbind(window);
	return true;
}

bool has_windows(struct ibv_qp *qp) {
	for (int i = 0; bound_windows && i < MAX_KEYS; i++)
		if (grants[i].qp == qp)
			return true;
	return false;
}
