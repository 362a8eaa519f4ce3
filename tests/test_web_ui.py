"""The page in Chromium. The fake camera is a portrait one, and plays the synthetic demo clip."""

import json
import re
import typing

import pytest
from media_fixtures import place_on_canvas
from playwright.sync_api import expect
from server_fixtures import TIMEOUT_SECONDS, find_chromium, launch_browser, run_server

from lipread.inference.profile import Profile
from lipread.server.auth import AccessPolicy
from lipread.tasks.demo import DEMO_CLIP_PATH, DEMO_DIGITS
from lipread.tasks.verify import RejectionReason

pytestmark = pytest.mark.skipif(
    not find_chromium(), reason="needs Chromium: put it on PATH, or name it in LIPREAD_CHROMIUM"
)
expect.set_options(timeout=1000 * TIMEOUT_SECONDS)

TOKEN = "a-token-for-these-tests"
PHONE_VIEWPORT = {"width": 390, "height": 664}


@pytest.fixture(scope="module")
def url():
    with run_server() as server:
        yield server.url


@pytest.fixture(scope="module")
def browser(demo_recording, tmp_path_factory):
    portrait = demo_recording.map_frames(lambda frame: place_on_canvas(frame, (288, 512)))
    with launch_browser(portrait, tmp_path_factory.mktemp("devices")) as browser:
        yield browser


@pytest.fixture
def page(browser, url):
    """The page, which must raise no error and send no request to another site."""
    context = browser.new_context(permissions=["camera", "microphone"])
    context.set_default_timeout(1000 * TIMEOUT_SECONDS)
    page, errors = context.new_page(), []
    page.on("pageerror", errors.append)
    page.on("console", lambda entry: "Security Policy" in entry.text and errors.append(entry.text))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
    page.goto(url)
    yield page
    context.close()
    assert not errors


def press_button(page, name):
    page.get_by_role("button", name=name, exact=True).press("Enter")


def select_tab(page, name):
    page.get_by_role("tab", name=name).click()


def get_alert(page):
    return page.get_by_role("alert", include_hidden=True)


def upload_clip(page, content, name="clip.mp4"):
    """Open a file in the Clip tab, and return the server's comparison."""
    select_tab(page, "Clip")
    with page.expect_response("**/api/compare") as response:
        file = {"name": name, "mimeType": "video/mp4", "buffer": content}
        page.locator("#clip-file").set_input_files(file)
    expect(page.locator("#clip-result")).to_be_visible()
    return response.value.json()


def stub_recorder(page):
    """Make MediaRecorder return the whole demo clip; the fake camera's loop starts anywhere."""
    page.evaluate("""async () => {
        const data = await (await fetch("demo.mp4")).blob();
        window.MediaRecorder = class {
            start() {}
            stop() { this.ondataavailable({ data }); this.onstop(); }
        };
    }""")


def stub_challenge(page, digits):
    page.route("**/api/challenge", lambda route: route.fulfill(json={"digits": digits}))


def advance_clock_until(page, condition):
    """Advance the fake clock of `page.clock.install()` in steps, for a minute at most."""
    for _ in range(60):
        if condition():
            return
        page.clock.fast_forward(1000)
    assert condition()


# All tabs


def test_token_is_requested_and_lost_connection_is_reported(page):
    with run_server(access_policy=AccessPolicy(token=TOKEN)) as server:
        page.goto(server.url)
        for token, expected in (("wrong", "That token is wrong."), (TOKEN, "")):
            page.get_by_label("token").fill(token)
            press_button(page, "Use the token")
            expect(get_alert(page)).to_have_text(expected)
        press_button(page, "Start")
        expect(page.locator("#live-toggle")).to_have_text("Stop")
    expect(get_alert(page)).to_contain_text("connection to lipread was lost")
    expect(page.locator("#live-toggle")).to_have_text("Start")


def test_selected_tab_survives_reload(page):
    select_tab(page, "Challenge")
    page.reload()
    expect(page.get_by_role("tab", selected=True)).to_have_text("Challenge")
    expect(page.locator("#challenge")).to_be_visible()


@pytest.mark.parametrize(
    "feature", ["AbortSignal.any", "HTMLVideoElement.prototype.requestVideoFrameCallback"]
)
def test_old_browser_is_reported(page, feature):
    notice = page.get_by_text("Firefox 132, Safari 17.4")
    expect(notice).to_be_hidden()
    page.add_init_script(f"delete {feature}")
    page.reload()
    expect(notice).to_be_visible()
    expect(get_alert(page)).to_be_empty()


@pytest.mark.parametrize(
    ("tab", "start_label", "stop_label", "element_ids"),
    [
        ("Live", "Start", "Stop", ["live-video", "live-transcript"]),
        ("Challenge", "New challenge", "Done", ["challenge-video", "challenge-digits"]),
        ("Enrol", "Start", "Next", ["enroll-video", "enroll-digits", "enroll-timer"]),
    ],
)
def test_controls_fit_phone_screen_while_recording(page, tab, start_label, stop_label, element_ids):
    page.set_viewport_size(PHONE_VIEWPORT)
    select_tab(page, tab)
    press_button(page, start_label)
    expect(page.get_by_role("button", name=stop_label)).to_be_in_viewport(ratio=1)
    assert page.locator("video:visible").evaluate("video => video.videoHeight > video.videoWidth")
    prefix = element_ids[0].removesuffix("video")
    for element_id in (*element_ids, f"{prefix}status"):
        expect(page.locator(f"#{element_id}")).to_be_in_viewport(ratio=0.99)


# Devices


def test_denied_camera_is_reported(page):
    page.context.clear_permissions()
    page.context.grant_permissions([])  # this denies all others
    press_button(page, "Start")
    expect(get_alert(page)).to_contain_text("camera was refused")
    expect(page.get_by_role("button", name="Use lips alone")).to_have_count(0)
    expect(page.locator("#live-toggle")).to_have_text("Start")


def test_denied_microphone_offers_lips_in_live_tab(page):
    page.context.clear_permissions()
    page.context.grant_permissions(["camera"])
    press_button(page, "Start")
    expect(get_alert(page)).to_contain_text("microphone was refused")
    with page.expect_websocket() as socket:
        press_button(page, "Use lips alone")
    assert "mode=lips" in socket.value.url
    expect(page.locator("#live-status")).to_have_text("Camera on.")
    expect(page.locator("#live-mode")).to_have_value("lips")


def test_missing_microphone_offers_lips_in_challenge_tab(page):
    page.evaluate("""() => {
        const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        navigator.mediaDevices.getUserMedia = (constraints) => constraints.audio
            ? Promise.reject(new DOMException("", "NotFoundError")) : getUserMedia(constraints);
    }""")
    stub_recorder(page)
    select_tab(page, "Challenge")
    press_button(page, "New challenge")
    expect(get_alert(page)).to_contain_text("No microphone was found")
    press_button(page, "Use lips alone")
    with page.expect_response("**/api/verify") as response:
        press_button(page, "Done")
    assert response.value.json()["audio"] is None
    expect(page.locator("#challenge-status")).to_contain_text("lips alone, which is a weaker check")


# Live


def test_live_tab_shows_digits_mouth_and_weights(page):
    press_button(page, "Start")
    expect(page.locator("#live-mouths polygon")).to_have_count(1)
    assert page.locator("#live-mouths").bounding_box() == page.locator("#live-video").bounding_box()
    for modality in ("lips", "audio"):
        expect(page.locator(f"#weight-{modality} + span")).to_have_text(re.compile(r"^[1-9]\d%"))
    # The fake devices loop, and stutter on a slow machine, so any two consecutive digits pass.
    expect(page.locator("#live-transcript")).to_have_text(re.compile("47|71|15|54"))
    page.evaluate("() => { window.media = document.getElementById('live-video').srcObject }")
    press_button(page, "Stop")
    expect(page.locator("#live-toggle")).to_have_text("Start")
    expect(page.locator("#live-segments .segment").first).to_have_text(re.compile(r"^\d+%$"))
    assert not page.evaluate("media.active")
    expect(get_alert(page)).to_be_empty()


def test_live_tab_shows_segments_and_their_warnings(page):
    def create_word(word, start):
        return {"word": word, "start": start, "end": start + 0.5}

    def create_final(words, segments=(), warnings=()):
        return {"event": "final", "words": words, "segments": segments, "warnings": warnings}

    segment = {"digits": "240", "start": 0, "end": 1.5, "confidence": 0.618}
    events = [
        {"event": "ready"},
        create_final([create_word("two", 0), create_word("forty", 1)]),
        create_final([create_word("oh", 5)], [segment], ["240 may be wrong"]),
    ]
    sockets = []
    page.route_web_socket(re.compile("api/stream"), sockets.append)
    page.reload()
    page.locator("#live-mode").select_option("audio")
    page.locator("#live-length").fill("3")
    press_button(page, "Start")
    while not sockets:
        page.wait_for_timeout(20)
    assert "length=3" in sockets[0].url
    sockets[0].send(json.dumps(events[0]))
    expect(page.locator("#live-toggle")).to_have_text("Stop")
    for event in events[1:]:
        sockets[0].send(json.dumps(event))
    expect(page.locator("#live-segments .digits")).to_have_text("240")
    expect(page.locator("#live-segments small")).to_have_text("61%")
    expect(page.locator("#live-final")).to_have_text("0")
    expect(page.locator("#live-warnings")).to_have_text("240 may be wrong")


def test_background_tab_stops_stream_without_error(page):
    page.locator("#live-mode").select_option("lips")
    press_button(page, "Start")
    expect(page.locator("#live-mouths polygon")).to_have_count(1)
    # Playwright keeps every page visible, so the state is simulated.
    page.evaluate("""() => {
        Object.defineProperty(document, "hidden", { value: true });
        HTMLVideoElement.prototype.requestVideoFrameCallback = () => {};
        document.dispatchEvent(new Event("visibilitychange"));
    }""")
    expect(page.locator("#live-status")).to_contain_text("camera pauses in a background tab")
    expect(page.locator("#live-toggle")).to_have_text("Start")
    expect(get_alert(page)).to_be_empty()


def test_dropped_frames_are_reported_as_such(page):
    page.evaluate("""() => {
        const send = WebSocket.prototype.send;
        window.frameCount = 0;
        WebSocket.prototype.send = function (message) {
            const isFrame = message.getUint8?.(0) === "V".charCodeAt(0);
            // Insert a gap of 2 s after every fifth frame.
            const time = frameCount / 25 + 2 * Math.floor(frameCount / 5);
            if (isFrame) message.setFloat64(1, time, true);
            if (isFrame) frameCount++;
            send.call(this, message);
        };
        // The page matches acknowledgements by time, so its own clock must not be ahead.
        const request = HTMLVideoElement.prototype.requestVideoFrameCallback;
        HTMLVideoElement.prototype.requestVideoFrameCallback = function (callback) {
            return request.call(this, () => callback(0, {}));
        };
    }""")
    page.locator("#live-mode").select_option("lips")
    press_button(page, "Start")
    page.wait_for_function("() => frameCount > 20")
    press_button(page, "Stop")
    expect(page.locator("#live-toggle")).to_have_text("Start")
    expect(page.locator("#live-warnings")).to_contain_text("dropped")
    expect(page.locator("#live-warnings")).not_to_contain_text("covered")


# Clip


def test_clip_is_compared_sought_and_downloaded_by_keyboard_on_phone(page):
    page.set_viewport_size({"width": 320, "height": 640})
    page.get_by_role("tab", name="Live").press("ArrowRight")
    expect(page.locator("#clip")).to_be_visible()
    stem = "<img src=x>" + "long" * 20
    clean = upload_clip(page, DEMO_CLIP_PATH.read_bytes(), f"{stem}.mp4")
    expect(page.locator("#transcript-fused .digits")).to_have_text(DEMO_DIGITS)
    expect(page.locator("#transcript-fused small")).to_have_text(re.compile(r"^\d+%$"))
    expect(page.locator("#clip-status")).to_contain_text(stem)
    expect(page.locator("#track-visemes button")).to_have_count(len(clean["mouthCues"]))
    expect(page.locator("#clip-download-note")).to_contain_text("fused row, with no added noise")
    expect(page.locator("#clip-unplayable")).to_be_hidden()

    page.locator("#track-fused button").first.press("ArrowRight")
    page.keyboard.press("Enter")
    position = page.locator("#clip-video").evaluate("video => video.currentTime")
    assert position == pytest.approx(clean["fused"]["words"][1]["start"], abs=0.01)

    with page.expect_response("**/api/compare") as noisy:
        page.get_by_role("slider", name="noise").press("End")
    expect(page.locator("#clip-download-note")).to_contain_text("fused row, at \N{MINUS SIGN}15 dB")
    with page.expect_download() as download:
        press_button(page, "Download")
    assert download.value.suggested_filename.endswith("long.fused.snr-15.json")
    assert json.loads(download.value.path().read_text()) == noisy.value.json()["fused"]
    assert noisy.value.json()["fused"] != clean["fused"]

    for tab in page.get_by_role("tab").all():
        tab.click()
        assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_length_field_applies_and_each_row_shows_its_warnings(page, demo_recording, tmp_path):
    dark_path = demo_recording.map_frames(lambda frame: frame // 5).write(tmp_path / "dark.mp4")
    upload_clip(page, dark_path.read_bytes())
    expect(page.locator("#warnings-lips")).to_contain_text("too dark")
    expect(page.locator("#warnings-audio")).not_to_contain_text("too dark")
    with page.expect_response("**/api/compare") as response:
        page.locator("#clip-length").fill("7")
        page.keyboard.press("Tab")
    comparison = response.value.json()
    assert "length_mismatch" in comparison["audio"]["warning_codes"]
    for row in ("lips", "audio", "fused"):
        expect(page.locator(f"#warnings-{row} li")).to_have_text(comparison[row]["warnings"])


def test_mute_and_volume_control_noisy_audio(page):
    page.evaluate("""() => {
        const createGain = AudioContext.prototype.createGain;
        AudioContext.prototype.createGain = function () {
            return (window.node = createGain.call(this));
        };
    }""")
    upload_clip(page, DEMO_CLIP_PATH.read_bytes())
    video, noisy_audio = page.locator("#clip-video"), page.locator("#clip-noisy")
    page.get_by_role("slider", name="noise").press("End")
    expect(noisy_audio).to_have_attribute("src", re.compile("blob:"))
    expect(video).to_have_js_property("muted", False)
    for muted, volume in ((True, 0.5), (False, 0.25)):
        video.evaluate(
            "(video, values) => { [video.muted, video.volume] = values }", [muted, volume]
        )
        expect(noisy_audio).to_have_js_property("muted", muted)
        expect(noisy_audio).to_have_js_property("volume", volume)
        assert page.evaluate("node.gain.value") == 0
    video.evaluate("video => { video.loop = true; video.play() }")
    expect(noisy_audio).to_have_js_property("paused", False)
    page.get_by_role("slider", name="noise").press("Home")
    expect(noisy_audio).not_to_have_attribute("src", re.compile("blob:"))
    assert page.evaluate("[node.gain.value, node.context.state]") == [1, "running"]


def test_unplayable_video_codec_gets_note(page, demo_recording, tmp_path):
    codec_options = {"x265-params": "log-level=none"}
    path = demo_recording.write(tmp_path / "hevc.mp4", video="libx265", codec_options=codec_options)
    upload_clip(page, path.read_bytes())
    expect(page.locator("#clip-unplayable")).to_contain_text("HEVC")
    expect(page.locator("#clip-unplayable")).to_be_visible()
    upload_clip(page, demo_recording.write(tmp_path / "audio.mp4", video=None).read_bytes())
    page.wait_for_function("() => document.getElementById('clip-video').readyState > 0")
    expect(page.locator("#clip-unplayable")).to_be_hidden()


@pytest.mark.parametrize(
    ("name", "expected"), [("notes.mp4", "not video or audio"), ("holiday", "it is a folder")]
)
def test_dropped_non_clip_is_reported(page, tmp_path, name, expected):
    (tmp_path / "notes.mp4").write_text("some notes")
    (tmp_path / "holiday").mkdir()
    data = {"items": [], "files": [str(tmp_path / name)], "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 200, "data": data})
    expect(get_alert(page)).to_contain_text(expected)


# Challenge


def test_rejection_says_what_was_heard_what_failed_and_what_to_do(page):
    stub_recorder(page)
    stub_challenge(page, "9999")
    select_tab(page, "Challenge")
    press_button(page, "New challenge")
    expect(page.locator("#challenge-digits")).to_have_text("9 9 9 9")
    press_button(page, "Done")
    expect(page.locator("#challenge-verdict")).to_have_text("No match")
    expect(page.locator("#challenge-status")).to_have_text(f"Heard: {' '.join(DEMO_DIGITS)}.")
    expect(page.locator("#challenge-warnings")).to_contain_text("do not match. Say each digit once")

    stub_challenge(page, DEMO_DIGITS)
    press_button(page, "New challenge")
    expect(page.locator("#challenge-verdict")).to_be_empty()
    expect(page.locator("#challenge-warnings")).to_be_empty()
    with page.expect_response("**/api/verify") as response:
        press_button(page, "Done")
    verdict = response.value.json()
    assert "digits_mismatch" not in verdict["rejection_reasons"]
    expected = "Match" if verdict["match"] else "No match"
    expect(page.locator("#challenge-verdict")).to_have_text(expected)


def test_every_rejection_reason_has_message(page):
    reasons = typing.get_args(RejectionReason)
    verdict = {"match": False, "recognized_digits": "", "rejection_reasons": reasons}
    verdict |= {"warnings": ["a duplicate"], "warning_codes": ["no_face"]}
    page.route("**/api/verify", lambda route: route.fulfill(json=verdict))
    stub_recorder(page)
    select_tab(page, "Challenge")
    press_button(page, "New challenge")
    press_button(page, "Done")
    two_sentences = re.compile(r"^[A-Z][^_]+\. [A-Z][^_]+\.$")
    expect(page.locator("#challenge-warnings li")).to_have_text([two_sentences] * len(reasons))


def test_challenge_shows_time_limit_and_ends_at_it(page):
    page.clock.install()
    select_tab(page, "Challenge")
    press_button(page, "New challenge")
    expect(page.locator("#challenge-digits")).to_have_text(re.compile(r"^(\d ){5}\d$"))
    expect(page.get_by_role("timer")).to_have_text(re.compile(r"^(20|1\d) s left$"))
    page.wait_for_function("() => document.getElementById('challenge-video').currentTime > 2")
    with page.expect_response("**/api/verify") as response:
        page.clock.fast_forward(20_000)
    assert response.value.json()["lips"] is not None  # the real MediaRecorder's file was decoded
    expect(page.locator("#challenge-verdict")).to_have_text("No match")
    expect(page.locator("#challenge-timer")).to_be_empty()


def test_frozen_server_ends_check(page):
    page.clock.install()
    stub_recorder(page)
    pending_routes = []
    page.route(re.compile("api/verify|healthz"), lambda route: pending_routes.append(route))
    select_tab(page, "Challenge")
    press_button(page, "New challenge")
    with page.expect_request("**/api/verify"):
        press_button(page, "Done")
    expect(page.locator("#challenge-toggle")).to_have_text("Checking…")
    advance_clock_until(page, lambda: "stopped responding" in get_alert(page).text_content())
    expect(page.locator("#challenge-toggle")).to_have_text("New challenge")
    for route in pending_routes:
        route.abort()


# Enrol


def test_enrollment_checks_each_line_and_keeps_and_uses_profile(page):
    stub_recorder(page)
    # The demo clip says only its own digits, so they replace the line while `isCorrect` is set.
    page.evaluate(
        """digits => {
            const set = FormData.prototype.set;
            window.requests = [];
            FormData.prototype.set = function (name, value) {
                if (name === "text") requests.push({ text: value });
                if (name === "profile") requests.at(-1).hasProfile = true;
                set.call(this, name, name === "text" && window.isCorrect ? digits : value);
            };
        }""",
        DEMO_DIGITS,
    )
    status, warnings = page.locator("#enroll-status"), page.locator("#enroll-warnings")
    select_tab(page, "Enrol")
    press_button(page, "Start")
    press_button(page, "Retake")  # before the line is sent
    press_button(page, "Next")
    expect(status).to_have_text("Line 1 of 6 was not accepted.")
    expect(warnings).to_contain_text(f"recognized {' '.join(DEMO_DIGITS)}")
    page.evaluate("window.isCorrect = true")
    press_button(page, "Retake")
    lines = []
    for number in range(1, 7):
        expect(status).to_contain_text(f"Recording line {number} of 6")
        lines.append(page.locator("#enroll-digits").inner_text())
        page.evaluate(f"window.isCorrect = {'true' if number in (1, 6) else 'false'}")
        press_button(page, "Next")
        if number not in (1, 6):
            press_button(page, "Skip")
    expect(status).to_contain_text("Your profile is ready")
    expect(warnings).to_contain_text("no example of zero")
    assert sorted(" ".join(lines).split()) == sorted("0123456789" * 3)
    assert page.evaluate("requests") == [
        *[{"text": lines[0]}] * 2,
        *({"text": line, "hasProfile": True} for line in lines[1:]),
    ]

    # Neither a second enrollment nor a reload discards the unsaved profile.
    press_button(page, "Start")
    press_button(page, "Cancel")
    dialog_types = []
    page.on("dialog", lambda dialog: (dialog_types.append(dialog.type), dialog.accept()))
    page.reload()
    assert dialog_types == ["beforeunload"]
    expect(page.get_by_label("Profile")).to_have_value("me.profile (not saved)")
    with page.expect_download() as download:
        press_button(page, "Save the profile")
    profile_bytes = download.value.path().read_bytes()
    assert [sample.label for sample in Profile.load(profile_bytes).samples] == [
        "four seven one five"
    ]

    adapted = upload_clip(page, DEMO_CLIP_PATH.read_bytes())
    with page.expect_response("**/api/compare") as unadapted:
        page.get_by_label("Profile").select_option("none")
    assert unadapted.value.json()["audio"] == adapted["audio"]
    assert unadapted.value.json()["lips"] != adapted["lips"]

    select_tab(page, "Live")
    page.get_by_label("Profile").select_option("me.profile")
    messages = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda data: messages.append(data)))
    press_button(page, "Start")
    expect(page.locator("#live-mouths polygon")).to_have_count(1)
    assert b"".join(data[1:] for data in messages if data[:1] == b"P") == profile_bytes
