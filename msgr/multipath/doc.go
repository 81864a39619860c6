// Package multipath is a stack made of other stacks. One of its sockets runs
// over several paths at once, TCP and RDMA mixed, and outlives any of them.
//
// # The model
//
// A socket's stream is cut into segments. A [Policy] picks a path for each, and
// the far end restores their order. A segment is kept until the peer has it, so
// when a path fails or stalls its segments go by another, and the messenger
// above sees only a pause. Even a lossy conn survives that.
//
// The dialling side owns the paths and the policy. Both belong to a peer, which
// is the address given to Connect, and not to one socket: a change made through
// the [Network] reaches each socket to that peer, and those dialled later. The
// listening side needs no settings. The paths of one socket may arrive at any
// of a messenger's listeners, and each listener serves ordinary clients too.
//
// # Failure
//
// A path that makes no progress for two heartbeats is stalled, and is not used
// until it moves again. One that stays silent for [Stack.MaxMisses] is closed,
// and the dialler reconnects it. The socket fails when it has had no path for
// [Stack.MaxOutage], or sooner if none can come back, with an error that wraps
// [ErrNoPath] and each path's cause.
package multipath
