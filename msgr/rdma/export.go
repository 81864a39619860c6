package rdma

import named "github.com/asyncmsgr/asyncmsgr/msgr/counters"

// Counters returns [Network.Stats] and [Network.DeviceStats] by name, for the
// admin socket and Prometheus.
func (n *Network) Counters() []named.Group {
	s := n.Stats()
	groups := []named.Group{{Name: "rdma", Counters: append(s.named(),
		named.Level("registrations", s.Registrations, "Ranges of memory that are registered or exposed."),
		named.Level("pinned_bytes", s.PinnedBytes, "Memory that counts against the memlock limit."),
		named.Total("registrations_made", s.RegistrationsMade, "Times that memory has been registered."),
		named.Total("fallbacks", s.Fallbacks, "Sockets that got TCP."),
	)}}
	for _, d := range n.DeviceStats() {
		labels := []named.Label{{Name: "provider", Value: string(d.Provider)}, {Name: "device", Value: d.Device}}
		groups = append(groups, named.Group{Name: "device", Labels: labels, Counters: d.named()})
	}
	return groups
}

func (t *Traffic) named() []named.Counter {
	return []named.Counter{
		named.Level("sockets", t.Sockets, "Sockets that have a queue pair."),
		named.Level("extra_credits", t.ExtraCredits, "Credits that sockets hold above their floors."),

		named.Total("received_bytes", t.BytesReceived, "Bytes that arrived in sends."),
		named.Total("received_chunks", t.ChunksReceived, "Sends that arrived."),
		named.Total("bulk_bytes", t.BulkBytes, "Bytes fetched by READ."),
		named.Total("bulk_reads", t.BulkReads, "READs completed."),
		named.Total("fins", t.FINs, "Ends of streams received."),
		named.Total("reads", t.Reads, "Calls to read a socket."),
		named.Total("notifies", t.Notifies, "Times that a socket asked for its reader."),

		named.Total("sent_bytes", t.BytesSent, "Bytes taken to be sent."),
		named.Total("sends", t.Sends, "Sends posted."),
		named.Total("sent_runs", t.RunsSent, "Sends that offered bytes for the peer to READ."),
		named.Total("control_sends", t.ControlSends, "Sends of only credits or a FIN."),
		named.Total("window_binds", t.WindowBinds, "Runs exposed through a memory window."),
		named.Total("pull_ups", t.PullUps, "Sends copied for being short or in too many pieces."),
		named.Total("pull_up_bytes", t.PullUpBytes, "Bytes in those sends."),
		named.Total("copies", t.Copies, "Transfers copied because their memory was not registered."),
		named.Total("copied_bytes", t.CopiedBytes, "Bytes in those transfers."),
		named.Total("stalls", t.Stalls, "Writes that waited for credit or room."),

		named.Total("moves", t.Moves, "Sockets that left their completion queue's loop."),
		named.Total("faults", t.Faults, "Sockets that ended with no close at either end."),
	}
}
