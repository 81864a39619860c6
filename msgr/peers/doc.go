// Package peers makes calls to replicas. A [Set] knows each peer by an id, and learns from its own
// calls which are down and which are slow.
//
//	set.Call(ctx, id, request)     that peer
//	set.Any(ctx, ids, request)     the best of them, and another only if it did not run
//	set.First(ctx, ids, k, each)   a read: asks the best k, hedges, and cancels the rest
//	set.Quorum(ctx, ids, k, each)  a write: goes to all, and returns at k
//
// As with [msgr.Conn.Call], the replies belong to the caller, and the requests' memory is its own
// again at return. A handler that is not fast may use a set, and should pass its own context.
package peers
