package rdma

import named "github.com/asyncmsgr/asyncmsgr/msgr/counters"

// Counters returns [Network.Stats] by name, for the admin socket and Prometheus.
func (n *Network) Counters() []named.Group {
	s := n.Stats()
	return []named.Group{{Name: "rdma", Counters: []named.Counter{
		named.Level("sockets", s.Sockets, "Sockets that have a queue pair."),
		named.Level("registrations", s.Registrations, "Ranges of memory that are registered or exposed."),
		named.Level("pinned_bytes", s.PinnedBytes, "Memory that counts against the memlock limit."),

		named.Total("received_bytes", s.BytesReceived, "Bytes that arrived in sends."),
		named.Total("received_chunks", s.ChunksReceived, "Sends that arrived."),
		named.Total("bulk_bytes", s.BulkBytes, "Bytes fetched by READ."),
		named.Total("bulk_reads", s.BulkReads, "READs completed."),
		named.Total("fins", s.FINs, "Ends of streams received."),
		named.Total("reads", s.Reads, "Calls to read a socket."),
		named.Total("notifies", s.Notifies, "Times that a socket asked for its reader."),

		named.Total("sent_bytes", s.BytesSent, "Bytes taken to be sent."),
		named.Total("sends", s.Sends, "Sends posted."),
		named.Total("sent_runs", s.RunsSent, "Sends that offered bytes for the peer to READ."),
		named.Total("control_sends", s.ControlSends, "Sends of only credits or a FIN."),
		named.Total("pull_ups", s.PullUps, "Sends copied for being short or in too many pieces."),
		named.Total("pull_up_bytes", s.PullUpBytes, "Bytes in those sends."),
		named.Total("copies", s.Copies, "Transfers copied because their memory was not registered."),
		named.Total("copied_bytes", s.CopiedBytes, "Bytes in those transfers."),
		named.Total("stalls", s.Stalls, "Writes that waited for credit or room."),

		named.Total("moves", s.Moves, "Sockets that left their completion queue's loop."),
		named.Total("fallbacks", s.Fallbacks, "Sockets that got TCP."),
		named.Total("faults", s.Faults, "Sockets that ended with no close at either end."),
	}}}
}
