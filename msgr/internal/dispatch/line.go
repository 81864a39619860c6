package dispatch

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
)

// A line is the slots of one depth, and the jobs that wait for them. Those of each conn and priority
// are a flow. The flows take turns, weighted by priority.
type line struct {
	limit int
	// used counts the jobs that are ready or running, and queued those in the flows.
	used, queued int
	// A flow exists while it has jobs, or replies that wait.
	flows    map[flowKey]*flow
	schedule fairq.Schedule[*flow]
	// shares is the sum of those of the flows in the schedule.
	shares float64
	pace   pace

	// latest saves most look-ups, and spare most allocations.
	latest, spare *flow
}

type flowKey struct {
	source   *Source
	priority uint8
}

type flow struct {
	key    flowKey
	turn   fairq.Turn[*flow]
	jobs   Jobs
	queued int

	// replies are those of its handlers that wait for the link, and movedAt is when one last
	// went, or the first began to wait.
	replies fairq.List[*Wait]
	waiting int
	movedAt time.Time
}

func share(priority uint8) float64 { return 1 / float64(fairq.Price(priority)) }

func (l *line) full() bool { return l.used >= l.limit }

func (l *line) find(key flowKey) *flow {
	switch {
	case len(l.flows) == 0:
		return nil
	case l.latest == nil || l.latest.key != key:
		l.latest = l.flows[key]
	}
	return l.latest
}

func (l *line) open(key flowKey) *flow {
	f := l.spare
	if l.spare = nil; f == nil {
		f = &flow{}
	}
	if l.flows == nil {
		l.flows = map[flowKey]*flow{}
	}
	f.key, f.turn.Flow, l.flows[key], l.latest = key, f, f, f
	return f
}

// push queues a job in its flow, which is nil if there is none yet.
func (l *line) push(f *flow, key flowKey, j *Job) {
	if f == nil {
		f = l.open(key)
	}
	j.state, j.flow = queued, f
	f.jobs.Push(&j.Node)
	f.queued++
	l.queued++
	l.review(f)
}

// pop takes the job whose turn it is.
func (l *line) pop() *Job {
	f := l.schedule.First()
	j := f.jobs.First().Item
	l.schedule.Served(&f.turn)
	l.remove(j)
	if f.turn.Scheduled() {
		l.giveTurn(f)
	}
	return j
}

func (l *line) remove(j *Job) {
	f := j.flow
	f.jobs.Remove(&j.Node)
	j.flow = nil
	f.queued--
	l.queued--
	l.review(f)
}

// giveTurn prices a job by its bytes where there is one slot, and as any other where there are several.
func (l *line) giveTurn(f *flow) {
	size := 0
	if l.limit == 1 {
		size = int(f.jobs.First().Item.Size)
	}
	l.schedule.Set(&f.turn, f.key.priority, size)
}

// review puts a flow in the schedule if it has jobs and is not held back, and otherwise takes it out.
func (l *line) review(f *flow) {
	switch moves := f.queued > 0 && f.waiting < max(l.limit/holdBackShare, 1); {
	case moves && !f.turn.Scheduled():
		l.giveTurn(f)
		l.shares += share(f.key.priority)
	case !moves && f.turn.Scheduled():
		l.schedule.Remove(&f.turn)
		l.shares -= share(f.key.priority)
	}
	if f.queued == 0 && f.waiting == 0 {
		delete(l.flows, f.key)
		*f, l.latest, l.spare = flow{}, nil, f
	}
}

// tooLate reports whether a job that finds the line full could not finish in the time that it has
// left. Its flow is nil if it has none.
func (l *line) tooLate(f *flow, j *Job, left time.Duration) bool {
	if l.pace.stalled > left {
		return true
	}
	if l.queued == 0 {
		return false // Its time is what keeps the pace up to date.
	}
	// For each of its own flow's jobs, and itself, every other flow has turns by its share.
	own, shares := 0, l.shares
	if f != nil {
		own = f.queued
	}
	if f == nil || !f.turn.Scheduled() {
		shares += share(j.Priority)
	}
	turns := min(float64(own+1)*shares/share(j.Priority), float64(l.queued+1))
	return margin*float64(l.pace.mean)*(turns/float64(l.limit)+1) > float64(left)
}

const (
	// margin makes up for a line that slows a little, so that what it lets in does finish.
	margin = 1.25
	// paceSamples is about how many jobs the mean is of.
	paceSamples = 16
	// paceMemory is how long the mean holds once the line has emptied.
	paceMemory = time.Second
)

// A pace is how fast a line moves. It reads the clock only while the line is full.
type pace struct {
	// moves counts the slots that have been given, and was seen at the last look.
	moves, seen       uint64
	lookedAt, movedAt time.Time
	// stalled is how long the line had not moved, at the last look.
	stalled time.Duration
	// mean is that of the time for which a job keeps its slot, or zero.
	mean    time.Duration
	samples int
}

// look notes that the line is full, with so many jobs queued.
func (p *pace) look(queued int) {
	now := time.Now()
	if queued == 0 && now.Sub(p.lookedAt) > paceMemory {
		p.mean, p.samples = 0, 0
	}
	if p.moves != p.seen {
		p.seen, p.movedAt = p.moves, now
	}
	p.lookedAt, p.stalled = now, now.Sub(p.movedAt)
}

// add takes the time of a job, which is zero if that was not timed.
func (p *pace) add(took time.Duration) {
	if took > 0 {
		p.samples = min(p.samples+1, paceSamples)
		p.mean += (took - p.mean) / time.Duration(p.samples)
	}
}
