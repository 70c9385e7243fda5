# SPDX-License-Identifier: GPL-2.0
"""Reports that sites have kept can be read and compared."""

import re
import tempfile
import unittest
from pathlib import Path

from ipoib_acceptance.measure import Figure
from ipoib_acceptance.report import Report, SavedRun

SETTING = "datagram, MTU 2044"
KEPT = Path(__file__).with_name("format-1.md")
WHOLE = Path(__file__).with_name("format-1-whole.md")
OFF = f"{SETTING}, bulk off"


def load(text: str) -> SavedRun:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(text.encode())
        return SavedRun.load(file.name)


class SavedRuns(unittest.TestCase):
    def test_gain_is_above_one_for_more_throughput_and_for_less_time(self) -> None:
        report = Report("test", SavedRun.load(KEPT))
        faster = Figure("TCP, 1 stream", 20, "Gb/s")
        self.assertEqual(report.comparison(SETTING, faster), ["10", "2.00"])
        self.assertEqual(report.comparison(SETTING, Figure("Round trip", 20, "us")), ["30", "1.50"])
        self.assertEqual(report.comparison("connected, MTU 65520", faster), ["-", "-"])

    def test_a_report_is_read_back_whatever_the_kernel_logged(self) -> None:
        report = Report("test", None)
        report.add_figures(SETTING, [Figure("Round trip", 12.5, "us")])
        report.add_section("Kernel log", '\n```json\n{"format": 9}\n```\n')
        self.assertEqual(load(report.markdown()).figures, {(SETTING, "Round trip"): 12.5})

    def test_a_report_is_read_after_a_mailer_changed_its_line_ends(self) -> None:
        self.assertEqual(load(KEPT.read_text().replace("\n", "\r\n")), SavedRun.load(KEPT))

    def test_every_figure_of_a_report_from_before_bulk_connections_is_read(self) -> None:
        rows = re.findall(r"^\| (.+?) +\| (.+?) +\| (\S+) +\| (\d+) ", WHOLE.read_text(), re.M)
        self.assertEqual(len(rows), 14)
        saved = SavedRun.load(WHOLE)
        self.assertEqual(saved.title, "ipoib_rs on a to ipoib_rs on b, 2027-01-01 12:00 +0000")
        self.assertEqual(saved.figures, {(s, name): float(value) for s, name, _, value in rows})
        report = Report("test", saved)
        for setting, name, unit, value in rows:
            for ours in (setting, f"{setting}, bulk off"):
                same = Figure(name, float(value), unit)
                self.assertEqual(report.comparison(ours, same), [value, "1.00"])

    def test_other_files_are_refused(self) -> None:
        for text in ("", "text", "[]", '{"format": 1}', KEPT.read_text()[:-40]):
            with self.assertRaisesRegex(ValueError, "not a report"):
                load(text)
        with self.assertRaisesRegex(ValueError, "later version"):
            load(KEPT.read_text().replace('"format": 1', '"format": 2'))


class BulkConnections(unittest.TestCase):
    def setUp(self) -> None:
        self.share = Figure("On bulk connections, 1 stream", 99, "%")
        self.plain = Figure("TCP, 1 stream", 10, "Gb/s")
        self.report = Report("test", None)
        self.report.add_figures(SETTING, [Figure("TCP, 1 stream", 30, "Gb/s"), self.share])

    def test_figures_with_and_without_stand_side_by_side(self) -> None:
        self.assertNotIn("Bulk off", self.report.figures_text())
        self.report.add_figures(OFF, [self.plain])
        self.assertRegex(self.report.markdown(), r"1 stream \| Gb/s \| 30 +\| 10 +\| 3.00 \|")

    def test_a_saved_figure_with_them_never_stands_for_one_without(self) -> None:
        later = Report("test", load(self.report.markdown()))
        self.assertEqual(later.comparison(OFF, self.plain), ["-", "-"])
        self.report.add_figures(OFF, [self.plain])
        later = Report("test", load(self.report.markdown()))
        self.assertEqual(later.comparison(OFF, self.plain), ["10", "1.00"])

    def test_a_share_has_no_gain(self) -> None:
        later = Report("test", load(self.report.markdown()))
        self.assertEqual(later.comparison(SETTING, self.share), ["99", "-"])
