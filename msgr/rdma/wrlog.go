package rdma

import "github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"

type workLogs struct{}

func (*workLogs) close() {}

func (n *Network) logged(_ string, d verbs.Device) verbs.Device { return d }
