// Package clustersim has only tests. They run small clusters of real messengers,
// through the public API, on the memory stack and under testing/synctest.
//
// A seed draws a plan: the settings, what each worker sends, how each message is
// handled, and which troubles strike when. A cluster carries the plan out, and a
// judge holds all that happens to what the manual promises.
//
//	plan*_test.go     what a seed draws
//	cluster_test.go   nodes, their processes, and the course of a run
//	trouble_test.go   cuts, stalls, full pools, fences and restarts
//	traffic_test.go   the application: workers and handlers
//	calls_test.go     its calls, which give up, and poison their memory as they return
//	streams_test.go   its streams
//	card_test.go      sockets that borrow memory, keep it, or write to it late
//	tap_test.go       where on the wire each call is
//	judge*_test.go    the promises
//	formula_test.go   the bound on memory
//
// Every tenth seed draws something else: one daemon, a few healthy peers, and up to some hundreds of
// conns that are frozen, slow, unread or hung.
//
//	sick*_test.go     their plan, the course of a run, and the application
//	slowlink_test.go  sockets that receive at a set rate
//	bound_test.go     how long a healthy call may take beside them
//
// The plans keep clear of the two ways in which an application can deadlock itself.
// Handlers that call in rings are concurrent or retain their messages, and so do not hold up
// their conn's dispatch. And a handler waits only for a limited time to send a one-way message.
package clustersim
