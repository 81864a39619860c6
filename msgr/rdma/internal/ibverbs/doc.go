// Package ibverbs is the provider for cards and Soft-RoCE. It loads libibverbs
// when it is first used, so a program builds without rdma-core's headers and runs
// without it installed.
//
// abi.h declares what we use of the library. shim.h has the little C that stands
// between it and Go: it turns a batch into one call, because a cgo call costs
// about as much as posting a request does. Without cgo the package still builds,
// and [Load] says why it cannot work.
//
// Tests play the drivers of real cards with a mock of the library: see package mock.
//
// For rdma_cm we write commands to the kernel's device, as librdmacm does, and do
// not load that library. It keeps a context of its own on each device for the
// life of the process, which holds up the removal of a Soft-RoCE one. And in
// rdma-core 44 it loses track of devices that are added while threads are
// running, and can then deadlock.
package ibverbs
