use super::*;

const HOUR: i64 = 3_600_000;

/// A machine and its API server. All times are in milliseconds.
struct Machine {
    clock: Clock,
    server: i64,
    wall: i64,
    uptime: i64,
}

fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap()
}

impl Machine {
    fn wrong_by(error: i64) -> Self {
        let server = 1_800_000_000_400;
        let first = Reading { uptime: SignedDuration::ZERO, wall: time(server + error) };
        Self { clock: Clock::new(first), server, wall: server + error, uptime: 0 }
    }

    fn jump(&mut self, server: i64, wall: i64, uptime: i64) {
        self.server += server;
        self.wall += wall;
        self.uptime += uptime;
        let uptime = SignedDuration::from_millis(self.uptime);
        self.clock.advance(Reading { uptime, wall: time(self.wall) });
    }

    fn ask_server_wrong_by(&mut self, error: i64) {
        let sent = self.clock.sent();
        self.jump(10, 10, 10);
        let date = time((self.server + error) / 1000 * 1000);
        self.jump(10, 10, 10);
        self.clock.correct(&sent, date);
    }

    fn ask(&mut self, times: usize) {
        for _ in 0..times {
            self.jump(350, 350, 350);
            self.ask_server_wrong_by(0);
        }
    }

    fn error(&self) -> i64 {
        self.clock.now().as_millisecond() - self.server
    }
}

#[test]
fn a_right_clock_keeps_its_precision() {
    let mut machine = Machine::wrong_by(0);
    machine.ask(200);
    assert_eq!((machine.error(), machine.clock.epoch), (0, Epoch(0)));
}

#[test]
fn a_wrong_clock_is_within_a_second_after_one_answer_and_then_closes_in() {
    for error in [HOUR, -HOUR, 3000, -3000] {
        let mut machine = Machine::wrong_by(error);
        machine.ask(1);
        assert!((-1000..=0).contains(&machine.error()), "{}", machine.error());
        machine.ask(30);
        assert!((-100..=0).contains(&machine.error()), "{}", machine.error());
        assert_eq!(machine.clock.epoch, Epoch(0));
    }
}

#[test]
fn servers_that_disagree_never_turn_time_back() {
    let mut machine = Machine::wrong_by(0);
    for _ in 0..200 {
        machine.ask(1);
        machine.ask_server_wrong_by(-HOUR);
        assert_eq!((machine.error(), machine.clock.epoch), (0, Epoch(0)));
    }
}

#[test]
fn a_server_whose_clock_was_set_back_is_followed() {
    let mut machine = Machine::wrong_by(0);
    machine.ask(1);
    machine.jump(-HOUR, 0, 0);
    machine.ask(120);
    assert!(machine.error().abs() < 100, "{}", machine.error());
}

#[test]
fn a_suspend_or_a_stop_ends_the_epoch_before_any_answer_and_loses_no_time() {
    for uptime in [0, HOUR] {
        let mut machine = Machine::wrong_by(0);
        machine.ask(1);
        let (sent, date) = (machine.clock.sent(), time(machine.server));
        machine.jump(HOUR, HOUR, uptime);
        assert_eq!((machine.error(), machine.clock.epoch), (0, Epoch(1)));
        machine.clock.correct(&sent, date);
        assert_eq!(machine.error(), 0, "an answer from before the gap says nothing");
    }
}

#[test]
fn a_jump_of_the_wall_clock_lasts_until_the_next_answer_at_most() {
    for jump in [HOUR, -HOUR] {
        let mut machine = Machine::wrong_by(0);
        machine.ask(1);
        machine.jump(0, jump, 0);
        machine.ask(1);
        assert!(machine.error().abs() < 1000, "{}", machine.error());
    }
}

#[test]
fn a_pause_of_both_clocks_ends_the_epoch_at_the_next_answer() {
    let mut machine = Machine::wrong_by(0);
    machine.ask(1);
    machine.jump(HOUR, 0, 0);
    machine.ask(1);
    assert!(machine.error().abs() < 1000 && machine.clock.epoch == Epoch(1));
}

#[test]
fn no_date_causes_a_panic() {
    let mut machine = Machine::wrong_by(0);
    for date in [Timestamp::MIN, Timestamp::MAX, Timestamp::MIN] {
        machine.clock.correct(&machine.clock.sent(), date);
        machine.jump(0, HOUR, 1000);
    }
    machine.ask(1);
    assert!(machine.error().abs() < 1000, "{}", machine.error());
}
