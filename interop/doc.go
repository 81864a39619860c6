// Package interop tests asyncmsgr against Ceph's own daemons and commands. It has
// no code but tests. scripts/ceph-suite runs them, and scripts/softroce-suite those
// that need RDMA.
package interop
