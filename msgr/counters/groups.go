package counters

import (
	"strconv"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

func messengerGroup(s msgr.Stats) Group {
	return Group{Name: "messenger", Counters: []Counter{
		Level("conns", s.Conns, "Conns that have not ended."),
		Level("open_conns", s.OpenConns, "Conns that have an open socket."),
		Total("created_conns", s.CreatedConns, "Conns created."),
		Total("rejected_sockets", s.Rejected, "Accepted sockets that failed before they had a conn."),
		Total("probe_sockets", s.Probes, "Accepted sockets that hung up before they sent a byte, as a readiness probe does."),

		Total("sent_messages", s.MessagesSent, "Messages queued to be sent."),
		Total("sent_bytes", s.BytesSent, "Payload bytes queued to be sent."),
		Total("received_messages", s.MessagesReceived, "Messages received."),
		Total("received_bytes", s.BytesReceived, "Payload bytes received."),
		Level("send_queue_messages", s.SendQueue.Messages, "Messages that are queued or unacknowledged."),
		Level("send_queue_bytes", s.SendQueue.Bytes, "Bytes that are queued or unacknowledged."),
		Level("receive_queue_messages", s.ReceiveQueue.Messages, "Messages received and not yet released."),
		Level("receive_queue_bytes", s.ReceiveQueue.Bytes, "Bytes received and not yet released."),
		Level("budgeted_bytes", s.Budgeted, "Room that the budgets have given out, used or only promised."),
		Level("own_calls", s.Calls, "Calls and streams of ours that are in progress."),
		Level("serving_calls", s.Serving, "Calls and streams of the peers' that are in progress."),
		Duration("oldest_serving", s.OldestServing, "The age of the oldest of the peers' calls, streams aside."),

		Total("faults", s.Faults, "Sockets lost or refused."),
		Total("reconnects", s.Reconnects, "Sessions resumed on a new socket."),
		Total("remote_resets", s.RemoteResets, "Sessions that the peer lost."),
		Total("replayed_messages", s.Replayed, "Messages written again after a reconnect."),
		Total("duplicate_messages", s.Duplicates, "Messages received again, and dropped."),
		Total("unacked_messages", s.Unacked, "Messages given up at a reset."),
		Total("pauses", s.Pauses, "Times that a throttle held the peer back."),
		Total("stalls", s.Stalls, "Waits for room in which none came free for 5 s."),
		Total("spills", s.Spills, "Payloads put in the Go heap, since the pool was full."),
		Total("unhandled_messages", s.Unhandled, "Messages that nothing handles."),
		Total("dispatch_errors", s.DispatchErrors, "Other errors from dispatchers."),
		Total("shed", s.Shed, "Calls of the peers' that were not run, since nobody waited for them."),
		Total("refused", s.Refused, "Calls of the peers' that were not run, since we were overloaded."),
		Total("late_replies", s.LateReplies, "Answers to calls that had given up."),
	}}
}

func poolGroup(s chunkpool.Stats) Group {
	return Group{Name: "pool", Counters: []Counter{
		Level("max_bytes", s.MaxBytes, "The cap on the pool's memory."),
		Level("mapped_bytes", s.MappedBytes, "Memory in regions, used or not."),
		Level("huge_bytes", s.HugeBytes, "Memory on huge pages."),
		Level("regions", s.Regions, "Regions of memory."),
		Level("in_use_bytes", s.InUseBytes, "Memory in chunks that someone holds."),
		Level("in_use_chunks", s.InUseChunks, "Chunks that someone holds."),
		Total("exhaustions", s.Exhaustions, "Requests refused at the cap."),
	}}
}

func loopGroup(index int, s eventloop.Stats) Group {
	return Group{Name: "loop", Labels: []Label{{"loop", strconv.Itoa(index)}}, Counters: []Counter{
		Level("load", s.Load, "Sockets and conns that the loop serves."),
		Total("turns", s.Turns, "Turns that found work."),
		Total("events", s.Events, "Events on descriptors."),
		Total("tasks", s.Tasks, "Tasks run."),
		Total("timers", s.Timers, "Timers fired."),
		Total("sleeps", s.Sleeps, "Waits in the kernel."),
		Total("wakeups", s.Wakeups, "System calls made to wake the loop."),
		Total("visits", s.Visits, "Times that a waiting goroutine ran the loop."),
		Total("lapses", s.Lapses, "Times that a handler or a caller kept the loop waiting until its watchdog acted."),
	}}
}
