// Package mock plays the drivers of real cards beneath the real provider. Its
// library stands in for libibverbs and for the kernel's rdma_cm, and moves data
// between the queue pairs of one process. It sends nothing to any network.
//
// There are two devices. mock0 has 127.0.0.1, ::1 and an MTU of 4096, and mock1
// has 127.0.0.2 and 1024.
//
// It shows that we keep to what a driver's source demands. It cannot show what
// firmware does, nor anything about time.
package mock
