//go:build linux && cgo

#include <dlfcn.h>

#include "shim.h"

struct exports asyncmsgr_rdma;

// Some names also have an older form. Plain dlsym gives the current one.
#define FIND(result, name, parameters, arguments) \
	if (!(asyncmsgr_rdma.name = dlsym(library, #name))) \
		return copy_error(error, size);

// The text of dlerror belongs to the thread, which a goroutine may leave.
static bool copy_error(char *error, size_t size) {
	const char *text = dlerror();
	strncpy(error, text ? text : "unknown error", size - 1);
	return false;
}

bool asyncmsgr_load_ibverbs(char *error, size_t size) {
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);
	if (!library)
		return copy_error(error, size);
	IBVERBS_FUNCTIONS(FIND)
	asyncmsgr_rdma.ibv_cmd_post_send = dlsym(library, "ibv_cmd_post_send");
	return true;
}
